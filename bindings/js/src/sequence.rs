//! Sequences and their inputs.

use compnode::{DType, DeviceTensor, Dim, Error, Input, InputInfo, Outputs, Tensor};
use js_sys::{Array, Function, Object, Promise, Uint8Array, Uint32Array};
use wasm_bindgen::prelude::*;

use crate::abort::Abort;
use crate::buffer::Buffer;
use crate::convert::{array, completion, milliseconds, object, promise};
use crate::error::Result;
use crate::frozen::{FrozenSequence, Shapes};
use crate::node::CompNode;
use crate::tensor::{self, DTYPES, array_buffer};
use crate::tools::summary;

#[wasm_bindgen]
pub struct Sequence(pub(crate) compnode::Sequence);

#[wasm_bindgen]
impl Sequence {
    pub fn freeze(&self, shapes: Shapes) -> Result<FrozenSequence> {
        Ok(FrozenSequence(self.0.freeze_for(shapes.0)?))
    }

    pub fn instance(&self, node: &CompNode) -> Result<Self> {
        Ok(Self(self.0.instance_on(&node.0)?))
    }

    pub fn prepare(&mut self, shapes: Vec<Shapes>) -> Result<()> {
        Ok(self.0.prepare(shapes.into_iter().map(|it| it.0))?)
    }

    /// The sequence stays borrowed until the promise settles.
    pub async fn recover(&mut self) -> Result<()> {
        Ok(self.0.recover().await?)
    }

    pub fn node(&self) -> CompNode {
        CompNode(self.0.node().clone())
    }

    /// `callback` gives the text of its failure, if it fails.
    #[wasm_bindgen(js_name = onOutput)]
    pub fn on_output(&mut self, name: &str, callback: Function) -> Result<()> {
        let call = move |it: &Tensor| {
            let failure = callback.call1(&JsValue::UNDEFINED, &host_output("", it));
            let failure = failure.map_or_else(|_| Some("it threw".into()), |it| it.as_string());
            failure.map_or(Ok(()), |message| Err(Error::Execution(message)))
        };
        Ok(self.0.on_output(name, call)?)
    }

    #[wasm_bindgen(js_name = fakeNextExec)]
    pub fn fake_next_exec(&mut self) {
        self.0.fake_next_exec();
    }

    #[wasm_bindgen(js_name = staticSources, unchecked_return_type = "unknown[]")]
    pub fn static_sources(&self) -> Array {
        let sources = self.0.static_sources();
        array(sources.map(|it| {
            object! { "input": input_info(it.input), "needsValues": it.needs_values }
        }))
    }

    pub fn json(&self) -> Result<String> {
        Ok(self.0.to_json()?)
    }

    #[wasm_bindgen(js_name = runId)]
    pub fn run_id(&self) -> f64 {
        self.0.run_id() as f64
    }

    #[wasm_bindgen(unchecked_return_type = "unknown[]")]
    pub fn steps(&self) -> Array {
        array(self.0.steps().map(|step| {
            object! {
                "number": step.number,
                "operator": step.operator,
                "label": step.label,
                "node": step.node.to_string(),
            }
        }))
    }

    #[wasm_bindgen(js_name = latestPlan, unchecked_return_type = "unknown")]
    pub fn latest_plan(&self) -> JsValue {
        self.0.latest_plan().map(summary).into()
    }
}

/// What a sequence can do, whether or not it is frozen.
macro_rules! runnable {
    ($($type:ident),*) => {$(
        #[wasm_bindgen]
        impl $type {
            #[wasm_bindgen(unchecked_return_type = "unknown[]")]
            pub fn inputs(&self) -> Array {
                array(self.0.inputs().map(input_info))
            }

            #[wasm_bindgen(js_name = outputNames)]
            pub fn output_names(&self) -> Vec<String> {
                self.0.output_names().map(String::from).collect()
            }

            #[wasm_bindgen(unchecked_return_type = "Promise<[string, string, number[], ArrayBuffer][]>")]
            pub fn run(&mut self, inputs: Inputs, abort: Option<Abort>) -> Promise {
                let run = match abort {
                    Some(Abort(signal)) => self.0.until(&signal).run(inputs.0),
                    None => self.0.run(inputs.0),
                };
                promise(async {
                    Ok(array(run.await?.iter().map(|(name, it)| host_output(name, it))))
                })
            }

            #[wasm_bindgen(unchecked_return_type = "[Uint32Array, ...Buffer[]]")]
            pub fn execute(&mut self, inputs: Inputs, targets: &Inputs, abort: Option<Abort>) -> Result<Array> {
                let (inputs, targets) = (inputs.0, targets.on_device());
                let outputs = match abort {
                    Some(Abort(signal)) => self.0.until(&signal).execute_into(inputs, targets)?,
                    None => self.0.execute_into(inputs, targets)?,
                };
                Ok(device_outputs(self.0.node(), &outputs))
            }

            #[wasm_bindgen(unchecked_return_type = "Promise<void>")]
            pub fn wait(&self) -> Promise {
                completion(self.0.wait())
            }

            #[wasm_bindgen(unchecked_return_type = "Promise<void>")]
            pub fn room(&self) -> Promise {
                completion(self.0.room())
            }

            #[wasm_bindgen(js_name = setMaxInFlight)]
            pub fn set_max_in_flight(&mut self, limit: usize) -> Result<usize> {
                Ok(self.0.set_max_in_flight(limit)?)
            }

            #[wasm_bindgen(js_name = stateNames)]
            pub fn state_names(&self) -> Vec<String> {
                self.0.state_names().map(String::from).collect()
            }

            #[wasm_bindgen(unchecked_return_type = "[string, string, number[], Buffer]")]
            pub fn state(&self, name: &str) -> Result<Array> {
                Ok(device_output(name, &self.0.state(name)?))
            }

            #[wasm_bindgen(js_name = setState)]
            pub fn set_state(&mut self, values: Inputs) -> Result<()> {
                Ok(values.0.into_iter().try_for_each(|(name, it)| self.0.set_state(&name, it))?)
            }

            #[wasm_bindgen(js_name = resetState)]
            pub fn reset_state(&mut self) -> Result<()> {
                Ok(self.0.reset_state()?)
            }

            #[wasm_bindgen(js_name = previousTime)]
            pub fn previous_time(&self) -> Result<f64> {
                Ok(milliseconds(self.0.previous_time()?))
            }

            #[wasm_bindgen(js_name = clearMemory)]
            pub fn clear_memory(&mut self) -> Result<()> {
                Ok(self.0.clear_memory()?)
            }

            #[wasm_bindgen(js_name = reportError)]
            pub fn report_error(&self, message: String) {
                self.0.error_reporter().report(Error::Execution(message));
            }
        }
    )*};
}

runnable!(Sequence, FrozenSequence);

fn input_info(input: &InputInfo) -> Object {
    let dim = |dim: &Dim| match dim {
        Dim::Fixed(size) => JsValue::from(*size),
        Dim::Named(name) => name.into(),
        _ => JsValue::NULL,
    };
    object! {
        "name": &input.name,
        "dtype": input.dtype.to_string(),
        "dims": input.dims.as_ref().map(|dims| array(dims.iter().map(dim))),
    }
}

pub fn host_output(name: &str, tensor: &Tensor) -> Array {
    output(name, tensor.dtype(), tensor.shape(), array_buffer(tensor.as_bytes()).into())
}

/// Their description, and then their buffers. A decoder has many, and text is slow to cross.
///
/// The description has, for each: whether it is of `node`, its place in [`DTYPES`], its rank and its sizes.
fn device_outputs(node: &compnode::CompNode, outputs: &Outputs<DeviceTensor>) -> Array {
    let (all, mut numbers) = (Array::of1(&JsValue::UNDEFINED), Vec::new());
    for (_, tensor) in outputs.iter() {
        let dtype = DTYPES.iter().position(|&it| it == tensor.dtype()).expect("each is listed");
        let own = tensor.buffer().node();
        let is_of_node = own == node && own.logical_locator() == node.logical_locator();
        numbers.extend([is_of_node.into(), dtype as u32, tensor.shape().len() as u32]);
        numbers.extend(tensor.shape().iter().map(|&size| size as u32));
        all.push(&Buffer(tensor.buffer().clone()).into());
    }
    all.set(0, Uint32Array::from(&numbers[..]).into());
    all
}

fn device_output(name: &str, tensor: &DeviceTensor) -> Array {
    output(name, tensor.dtype(), tensor.shape(), Buffer(tensor.buffer().clone()).into())
}

fn output(name: &str, dtype: DType, shape: &[usize], data: JsValue) -> Array {
    array([name.into(), dtype.to_string().into(), array(shape.iter().copied()).into(), data])
}

#[wasm_bindgen]
#[derive(Default)]
pub struct Inputs(pub(crate) Vec<(String, Input)>);

#[wasm_bindgen]
impl Inputs {
    #[wasm_bindgen(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    pub fn host(
        &mut self,
        name: String,
        dtype: &str,
        shape: &[usize],
        bytes: &Uint8Array,
    ) -> Result<()> {
        self.0.push((name, tensor::tensor(dtype, shape, bytes)?.into()));
        Ok(())
    }

    pub fn device(
        &mut self,
        name: String,
        dtype: usize,
        shape: &[usize],
        buffer: &Buffer,
    ) -> Result<()> {
        let tensor = DeviceTensor::new(buffer.0.clone(), DTYPES[dtype], shape)?;
        self.0.push((name, tensor.into()));
        Ok(())
    }
}

impl Inputs {
    fn on_device(&self) -> impl Iterator<Item = (&String, &DeviceTensor)> {
        self.0.iter().filter_map(|(name, input)| match input {
            Input::Device(tensor) => Some((name, tensor)),
            _ => None,
        })
    }
}
