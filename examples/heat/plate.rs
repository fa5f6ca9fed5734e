//! The simulation. Its temperatures stay on the node from the first step to the picture.

use compnode::{
    CompNode, DType, DeviceTensor, Graph, Kernel, KernelCall, Result, Sequence, Tensor, Var,
};

/// Enough that the host's part in a run, and the copies at its ends, count for little.
pub const STEPS_PER_RUN: usize = 50;

/// What each cell of a square is made of, row by row.
pub struct Material {
    pub side: usize,
    /// At most 0.25, or the steps would be unstable.
    pub conductivity: Vec<f32>,
    /// Degrees per step.
    pub heating: Vec<f32>,
}

impl Material {
    /// Two heaters: one in the open, and one inside a ring of insulation that has three gaps.
    pub fn rings(side: usize) -> Self {
        let cell = |index: usize| {
            let [x, y] = [index % side, index / side].map(|it| (it as f32 + 0.5) / side as f32);
            let (radius, angle) = ((x - 0.42).hypot(y - 0.45), (y - 0.45).atan2(x - 0.42));
            let is_wall = (0.17..0.2).contains(&radius) && (3.0 * angle).cos() < 0.8;
            let is_heater = radius < 0.08 || (x - 0.78).hypot(y - 0.76) < 0.06;
            (if is_wall { 0.002 } else { 0.24 }, if is_heater { 0.01 } else { 0.0 })
        };
        let (conductivity, heating) = (0..side * side).map(cell).unzip();
        Self { side, conductivity, heating }
    }
}

pub struct Plate {
    pub temperature: DeviceTensor,
    stepper: Sequence,
    painter: Sequence,
}

impl Plate {
    /// A plate that starts at zero.
    pub fn new(
        node: &CompNode,
        Material { side, conductivity, heating }: Material,
    ) -> Result<Self> {
        let (graph, shape) = (Graph::new(node), [side, side]);
        let conductivity = graph.constant(Tensor::from_vec(shape, conductivity)?)?;
        let heating = graph.constant(Tensor::from_vec(shape, heating)?)?;
        let kernel =
            Kernel::builder(include_str!("step.wgsl")).constant("SIDE", side as f64).build()?;
        let [width, height, _] = kernel.workgroup_size().map(|it| side.div_ceil(it as usize));
        let step = KernelCall::new(&kernel, [width, height]).output_like(0);

        let now = graph.input("now", DType::F32, shape)?;
        let mut later = now.clone();
        for _ in 0..STEPS_PER_RUN {
            later = graph.kernel(&step, [&later, &conductivity, &heating])?.remove(0);
        }
        Ok(Self {
            temperature: DeviceTensor::new(node.alloc(4 * side * side)?, DType::F32, shape)?,
            stepper: graph.compile([("later", later)])?,
            painter: graph.compile([("pixels", glow(&now)?)])?,
        })
    }

    /// Takes `runs` times [`STEPS_PER_RUN`] steps.
    pub async fn advance(&mut self, runs: usize) -> Result<()> {
        let field = &self.temperature;
        for _ in 0..runs {
            self.stepper.room().await?;
            self.stepper.execute_into([("now", field)], [("later", field)])?;
        }
        self.stepper.wait().await
    }

    /// Paints the plate into `pixels`, which is `u8[side, side, 4]`.
    pub async fn paint(&mut self, pixels: &DeviceTensor) -> Result<()> {
        self.painter.execute_into([("now", &self.temperature)], [("pixels", pixels)])?;
        self.painter.wait().await
    }
}

/// RGBA that goes from black through red and yellow to white, for the hottest cell.
fn glow(temperature: &Var) -> Result<Var> {
    let hottest = temperature.max([0, 1], true)?.maximum(f32::MIN_POSITIVE)?;
    let level = temperature.div(&hottest)?.sqrt()?.unsqueeze([2])?;
    let offsets = Tensor::from_slice([4], &[0.0f32, 255.0, 510.0, -255.0])?;
    let channels = level.mul(765.0)?.sub(&temperature.graph().constant(offsets)?)?;
    channels.clamp(0.0, 255.0)?.round()?.cast(DType::U8)
}
