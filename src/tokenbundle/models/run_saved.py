"""Runs in a new process: loads a source's model and a bundle's as readers do, and compares their outputs.

It imports nothing of tokenbundle's. The arguments are a request's file and the file for the response.
"""

import gc
import inspect
import json
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

sys.path[:] = [path for path in sys.path if path]  # The working folder changes below, and must shadow no library.

import numpy as np  # noqa: E402
import torch  # noqa: E402
import transformers  # noqa: E402

TEXT = "The capital of France is Paris, and 12 + 30 = 42."
LONG_TEXT = " ".join([TEXT] * 60)  # It shows where an embedding model cuts a text.
PROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json")
Values = dict[str, Any]  # tensors and plain data, by what they are


class CannotRunHere(Exception):
    """The model may be sound, but this machine or these probes cannot run it."""


class Side:
    """The source's folder or the bundle's."""

    def __init__(self, folder: str, trust: bool) -> None:
        self.folder, self.options = folder, {"trust_remote_code": trust}
        self.config, self.adapter = self.json_in("config.json"), self.json_in("adapter_config.json")
        self.missing: list[str] = []  # tensors that the model has and its files lack
        if self.config and self.adapter:
            self.folder = self.with_itself_as_base()

    def has(self, name: str) -> bool:
        return Path(self.folder, name).is_file()

    def json_in(self, name: str) -> Any:
        return json.loads(Path(self.folder, name).read_bytes()) if self.has(name) else {}

    def with_itself_as_base(self) -> str:
        """A linked copy whose adapter names the weights beside it, as the uploaded adapter names its own repo."""
        copy = Path(tempfile.mkdtemp())
        for path in Path(self.folder).iterdir():
            if path.name != "adapter_config.json":
                (copy / path.name).symlink_to(path)
        (copy / "adapter_config.json").write_text(json.dumps(self.adapter | {"base_model_name_or_path": str(copy)}))
        return str(copy)

    def tokenizer(self) -> Any:
        """The general class is taken at its word. For some models `AutoTokenizer` would choose another."""
        config = self.json_in("tokenizer_config.json")
        is_general = config.get("tokenizer_class") in ("PreTrainedTokenizerFast", "TokenizersBackend")
        if is_general and "auto_map" not in config and self.has("tokenizer.json"):
            return transformers.PreTrainedTokenizerFast.from_pretrained(self.folder)
        return transformers.AutoTokenizer.from_pretrained(self.folder, **self.options)

    def processor(self) -> Any:
        if any(map(self.has, PROCESSOR_FILES)):
            return transformers.AutoProcessor.from_pretrained(self.folder, **self.options)
        return None

    def model_class(self) -> Any:
        own = [name for name in self.config.get("auto_map") or () if name.startswith("AutoModel")]
        names = [*sorted(own, key=lambda name: name == "AutoModel"), *(self.config.get("architectures") or ())]
        if not own and self.config.get("model_type") not in transformers.CONFIG_MAPPING:
            kind = self.config.get("model_type")
            raise CannotRunHere(f"transformers {transformers.__version__} has no model of the type {kind!r}")
        return next(getattr(transformers, name) for name in (*names, "AutoModel") if hasattr(transformers, name))

    def model(self) -> Any:
        torch.manual_seed(0)  # Tensors that the files lack get the same random values on both sides.
        if self.adapter:
            import peft  # Without it, transformers passes over an adapter in silence.
        if self.adapter and not self.config:
            wanted = peft.MODEL_TYPE_TO_PEFT_MODEL_MAPPING.get(self.adapter.get("task_type"), peft.PeftModel)
            loader = getattr(peft, f"Auto{wanted.__name__}")
            return loader.from_pretrained(self.folder, **self.options).eval()
        model, loading = self.model_class().from_pretrained(
            self.folder, dtype="auto", use_safetensors=True, output_loading_info=True, **self.options
        )
        self.missing = sorted(loading["missing_keys"])
        return model.eval()

    def embedder(self) -> Any:
        import sentence_transformers

        torch.manual_seed(0)
        kind = self.json_in("config_sentence_transformers.json").get("model_type", "SentenceTransformer")
        if not hasattr(sentence_transformers, kind):
            raise CannotRunHere(f"sentence-transformers has no model of the type {kind!r}")
        return getattr(sentence_transformers, kind)(self.folder, device="cpu", **self.options)


def probe_text(tokenizer: Any, *, with_added: bool) -> str:
    """The newest tokens are in it, since their embedding rows are the likeliest to be lost."""
    added = [token.content for _, token in sorted(tokenizer.added_tokens_decoder.items())[-2:]] if with_added else []
    try:
        tokenizer(TEXT)
    except Exception:  # The vocabulary lacks one of its characters.
        return tokenizer.decode(range(min(len(tokenizer), 24)), skip_special_tokens=True)
    return " ".join([TEXT, *added])


def processor_inputs(processor: Any, text: str) -> Values:
    """An image, a sound or both, for whichever parts the processor has."""
    random = np.random.default_rng(0)
    is_whole = isinstance(processor, transformers.ProcessorMixin)
    images, sounds = (getattr(processor, name, None) for name in ("image_processor", "feature_extractor"))
    if not is_whole:
        images, sounds = (None, processor) if hasattr(processor, "sampling_rate") else (processor, None)
    if images is not None:
        from PIL import Image

        image = Image.fromarray(random.integers(0, 256, (56, 56, 3), dtype=np.uint8))
        words = {"text": f"{getattr(processor, 'image_token', None) or ''}{text}"} if is_whole else {}
        return dict(processor(images=image, return_tensors="pt", **words))
    if sounds is not None:
        sound = random.uniform(-0.5, 0.5, sounds.sampling_rate).astype(np.float32)
        return dict(sounds(sound, sampling_rate=sounds.sampling_rate, return_tensors="pt"))
    return dict(processor(text=text, return_tensors="pt"))


def prepared(side: Side, *, with_added: bool) -> tuple[Values, Values]:
    """The model's inputs, and what else a reader gets from the processor."""
    processor = side.processor()
    tokenizer = getattr(processor, "tokenizer", None) or side.tokenizer()
    text = probe_text(tokenizer, with_added=with_added and getattr(processor, "image_processor", None) is None)
    inputs = dict(tokenizer(text, return_tensors="pt"))
    if processor is None:
        return inputs, {}
    facts = {"the processor's class": type(processor).__name__}
    if templates := getattr(processor, "chat_template", None):
        facts["the processor's chat template"] = templates
    try:
        found = processor_inputs(processor, text)
    except Exception as error:
        raise CannotRunHere(f"its processor does not take our probe ({message(error)})") from error
    if "input_ids" not in found:  # The model's encoder takes the image or the sound, and its decoder the text.
        found["decoder_input_ids"] = inputs["input_ids"]
    return found, facts


def tensors_in(value: Any, name: str) -> Values:
    if isinstance(value, np.ndarray | torch.Tensor):
        return {name: torch.as_tensor(value).to_dense()}
    parts = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list | tuple) else ()
    return {key: tensor for part, inner in parts for key, tensor in tensors_in(inner, f"{name} {part}").items()}


def model_outputs(side: Side, inputs: Values) -> Values:
    model = side.model()
    inner = model.get_base_model() if hasattr(model, "get_base_model") else model
    given = {
        key: value.to(inner.dtype) if isinstance(value, torch.Tensor) and value.is_floating_point() else value
        for key, value in inputs.items()
    }
    if inner.config.is_encoder_decoder:
        given.setdefault("decoder_input_ids", given.get("input_ids"))
    else:
        given.pop("decoder_input_ids", None)
    if "token_type_ids" not in inspect.signature(inner.forward).parameters:
        given.pop("token_type_ids", None)
    try:
        with torch.inference_mode():
            outputs = tensors_in(model(**given), "the output")
    except Exception as error:
        raise CannotRunHere(f"it does not take our probe ({message(error)})") from error
    generation = getattr(inner, "generation_config", None)
    settings = generation.to_diff_dict() if generation else {}
    return outputs | {"the generation settings": {key: settings[key] for key in settings if not key.startswith("_")}}


def embeddings(side: Side) -> Values:
    model = side.embedder()
    if not hasattr(model, "encode"):
        return tensors_in(model.predict([(TEXT, TEXT), (TEXT, LONG_TEXT)]), "the scores")
    routes = [route for module in model for route in getattr(module, "sub_modules", ())]
    calls: dict[str, Any] = {f"the embeddings for {route}": {"task": route} for route in routes}
    if not routes:
        calls["the embeddings"] = {}
        calls |= {f"the embeddings with the prompt {name}": {"prompt_name": name} for name in model.prompts}
    outputs: Values = {}
    for name, options in calls.items():
        try:
            outputs |= tensors_in(model.encode([TEXT, LONG_TEXT], **options), name)
        except Exception as error:
            raise CannotRunHere(f"it does not take our probe ({message(error)})") from error
    return outputs


def difference(expected: Any, found: Any) -> str | None:
    """How a value of the bundle's differs from the source's, if it does."""
    if not (isinstance(expected, torch.Tensor) and isinstance(found, torch.Tensor)):
        return None if type(expected) is type(found) and expected == found else "not the same"
    if expected.shape != found.shape:
        return f"the shape {list(found.shape)} in place of {list(expected.shape)}"
    if torch.allclose(expected.double(), found.double(), rtol=1e-4, atol=1e-5, equal_nan=True):
        return None
    return f"off by up to {(expected.double() - found.double()).abs().max():.3g}"


def message(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


class Failure(Exception):
    def __init__(self, response: Values) -> None:
        self.response = response


def run(name: str, side: Side, step: Callable[[], Any]) -> Any:
    """Runs one step for one side. Loaders and a model's own code raise nearly every class of exception."""
    try:
        return step()
    except Exception as error:
        is_of_this_machine = isinstance(error, CannotRunHere | ImportError | MemoryError)
        raise Failure(
            {
                "failed": name,
                "error": str(error) if isinstance(error, CannotRunHere) else message(error),
                "is_of_this_machine": is_of_this_machine or "quantization_config" in side.config,
                "is_about_a_file": isinstance(error, OSError),
            }
        ) from error
    finally:
        gc.collect()  # Only one model at a time is in memory.


def both_outputs(source: Side, bundle: Side, *, same_tokenizer: bool) -> tuple[Values, Values]:
    if source.has("modules.json"):
        return run("source", source, lambda: embeddings(source)), run("bundle", bundle, lambda: embeddings(bundle))
    own_inputs, expected = {}, {}
    if same_tokenizer:
        own_inputs, expected = run("source", source, lambda: prepared(source, with_added=True))
    inputs, found = run("bundle" if same_tokenizer else "either", bundle, lambda: prepared(bundle, with_added=True))
    # transformers 4 gives token_type_ids for tokenizers that have no class, and a bundle deliberately does not.
    own_inputs = {key: value for key, value in own_inputs.items() if key in inputs or key != "token_type_ids"}
    expected |= tensors_in({key: own_inputs[key] for key in own_inputs if key != "token_type_ids"}, "the input")
    expected |= run("source", source, lambda: model_outputs(source, own_inputs or inputs))
    found |= tensors_in(inputs, "the input") | run("bundle", bundle, lambda: model_outputs(bundle, inputs))
    return expected, found


def example_error(code: str, bundle: Side) -> str | None:
    try:
        with torch.inference_mode():
            exec(code, {"repo": bundle.folder})
    except Exception as error:
        return message(error)
    return None


def answer(request: Values) -> Values:
    os.chdir(request["working_folder"])  # An adapter may name its base by a relative path.
    source, bundle = Side(**request["source"]), Side(**request["bundle"])
    try:
        expected, found = both_outputs(source, bundle, same_tokenizer=request["same_tokenizer"])
    except Failure as failure:
        return failure.response
    differences = {name: difference(value, found.get(name)) for name, value in expected.items()}
    return {
        "count": sum(value.numel() for name, value in expected.items() if isinstance(value, torch.Tensor)),
        "differences": {name: how for name, how in differences.items() if how},
        "missing": bundle.missing,
        "example_errors": [error for code in request["examples"] if (error := example_error(code, bundle))],
    }


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(answer(json.loads(Path(sys.argv[1]).read_bytes()))), "utf-8")
