"""Each format in its own runtime, as a function from named arrays to named arrays."""

import onnx
import onnxruntime
from ai_edge_litert.interpreter import Interpreter

from stable_baselines_lstm._engine.backends.tensorflow_runtime import tf

PATHS = {"saved_model": "agent", "tflite": "agent.tflite", "onnx": "agent.onnx"}


def saved_model(path):
    step = tf.saved_model.load(str(path)).signatures["serving_default"]
    return lambda **inputs: {name: tensor.numpy() for name, tensor in step(**inputs).items()}


def tflite(path):
    """This interpreter has only the builtin operators."""
    return Interpreter(model_content=path.read_bytes()).get_signature_runner()


def onnx_session(path):
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return lambda **inputs: dict(zip(names, session.run(None, inputs), strict=True))


LOADERS = {"saved_model": saved_model, "tflite": tflite, "onnx": onnx_session}


def exported(model, format, folder, **options):
    return LOADERS[format](model.export(folder / PATHS[format], **options))
