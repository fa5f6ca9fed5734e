//! Models of one ONNX node, for the operators that have no method of `Var`.

use crate::harness::*;
use crate::protobuf::{self, Message, message};

/// An operator with its attributes.
pub struct Lone(pub Message);

impl Lone {
    pub fn new(operator: &str) -> Self {
        Self(message().bytes(4, operator))
    }

    pub fn int(self, name: &str, value: i64) -> Self {
        Self(self.0.with_int(name, value))
    }

    pub fn ints(self, name: &str, values: &[i64]) -> Self {
        Self(self.0.with_ints(name, values))
    }

    pub fn float(self, name: &str, value: f32) -> Self {
        Self(self.0.bytes(5, message().bytes(1, name).float(2, value).int(20, 1)))
    }

    pub fn floats(self, name: &str, values: &[f32]) -> Self {
        let attribute = values.iter().fold(message().bytes(1, name), |it, &x| it.float(7, x));
        Self(self.0.bytes(5, attribute.int(20, 6)))
    }

    pub fn string(self, name: &str, value: &str) -> Self {
        Self(self.0.bytes(5, message().bytes(1, name).bytes(4, value).int(20, 3)))
    }

    pub fn strings(self, name: &str, values: &[&str]) -> Self {
        Self(self.0.bytes(5, message().bytes(1, name).each(9, values).int(20, 8)))
    }

    /// Compiles it for inputs of these dtypes and ranks, with every size symbolic. An output is
    /// left out if its name is empty.
    pub fn load(
        &self,
        node: &CompNode,
        inputs: &[Option<&Tensor>],
        outputs: &[&str],
    ) -> Result<Sequence> {
        let (mut operator, mut graph) = (self.0.clone().each(2, outputs), message());
        for (index, input) in inputs.iter().enumerate() {
            let name = input.map_or(String::new(), |_| index.to_string());
            operator = operator.bytes(1, &name);
            if let Some(tensor) = input {
                let dims =
                    Vec::from_iter((0..tensor.shape().len()).map(|it| format!("{name}.{it}")));
                let dims = Vec::from_iter(dims.iter().map(String::as_str));
                graph = graph.bytes(11, protobuf::input(&name, code(tensor.dtype()), &dims));
            }
        }
        for name in outputs.iter().filter(|it| !it.is_empty()) {
            graph = graph.bytes(12, message().bytes(1, name));
        }
        Sequence::from_onnx(node, &protobuf::model(22, graph.bytes(1, operator)))
    }

    /// Compiles it with no input left out, and with its first output as `y`.
    pub fn load_for(&self, node: &CompNode, inputs: &[&Tensor]) -> Result<Sequence> {
        self.load(node, &Vec::from_iter(inputs.iter().copied().map(Some)), &["y"])
    }

    /// Its first output.
    pub async fn run(&self, node: &CompNode, inputs: &[&Tensor]) -> Result<Tensor> {
        run(&mut self.load_for(node, inputs)?, inputs).await
    }
}

/// ONNX's number for a dtype.
pub fn code(dtype: DType) -> i64 {
    match dtype {
        DType::F32 => 1,
        DType::U8 => 2,
        DType::I16 => 5,
        DType::I32 => 6,
        DType::I64 => 7,
        DType::Bool => 9,
        DType::F16 => 10,
        DType::BF16 => 16,
        other => panic!("{other} has no code here"),
    }
}

/// The output `y`, for inputs that are named by their numbers.
pub async fn run(sequence: &mut Sequence, inputs: &[&Tensor]) -> Result<Tensor> {
    let inputs = Vec::from_iter(inputs.iter().copied().map(Some));
    Ok(sequence.run(numbered(&inputs)).await?["y"].clone())
}

/// The inputs by the names that [`Lone::load`] gives them.
pub fn numbered(inputs: &[Option<&Tensor>]) -> Vec<(String, Tensor)> {
    let named =
        |(index, input): (usize, &Option<&Tensor>)| Some((index.to_string(), (*input)?.clone()));
    inputs.iter().enumerate().filter_map(named).collect()
}
