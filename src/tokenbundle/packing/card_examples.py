"""The examples in a model card. Each uses a variable `repo`, which the card sets.

There is a fixed number of them, but for the text that they encode. So `verify` can tell them from any other code in a
card, and run them.
"""

import functools
import itertools
import re
from dataclasses import dataclass

from .card_merging import REVISION

_PLAIN = re.compile(r"[\w !#-/:-@\[\]^{-~]")
_TEXT = re.compile(rf'(?<= = tokenizer\()"((?:{_PLAIN.pattern}|\\U[0-9a-f]{{8}})*)"')
_BLOCK = re.compile(r'(?ms)^```python\nrepo = "[^"\n]*"\n\n(.*?)^```')
_REPLY = """\
output = model.generate(**inputs, max_new_tokens=16)
print({0}.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True))
"""
_PICTURE = 'image = Image.new("RGB", (224, 224), "red")  # or Image.open(path)\n'
_SOUND = """\
audio = np.zeros(16_000, np.float32)  # your recording, at 16 kHz
inputs = processor(audio, sampling_rate=16_000, return_tensors="pt").to(model.dtype)
"""
QUESTION = "Why is the sky blue?"


@dataclass(frozen=True)
class Task:
    """What a model is for."""

    noun: str
    pipeline_tag: str | None
    loader: str | None  # None for a tokenizer alone
    code: str  # what follows the loading
    imports: str = ""

    @property
    def is_of_sentence_transformers(self) -> bool:
        return self.loader is not None and not self.loader.startswith("Auto")


ENCODING = Task(
    "tokenizer",
    None,
    None,
    'ids = tokenizer("Hello world")["input_ids"]\nprint(ids, tokenizer.decode(ids, skip_special_tokens=True))\n',
)
MASKING = Task(
    "tokenizer",
    None,
    None,
    """\
messages = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "ok"}]
chat = tokenizer.apply_chat_template(messages, return_dict=True, return_assistant_tokens_mask=True)
print(chat["input_ids"], chat["assistant_masks"])
""",
)
CHAT = Task(
    "chat model",
    "text-generation",
    "AutoModelForCausalLM",
    f"""\
messages = [{{"role": "user", "content": "{QUESTION}"}}]
inputs = tokenizer.apply_chat_template(
    messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"
)
{_REPLY.format("tokenizer")}""",
)
COMPLETION = Task(
    "base language model",
    "text-generation",
    "AutoModelForCausalLM",
    f'inputs = tokenizer("The capital of France is", return_tensors="pt")\n{_REPLY.format("tokenizer")}',
)
TEXT_TO_TEXT = Task(
    "text-to-text model",
    None,  # The Hub no longer has a task for these.
    "AutoModelForSeq2SeqLM",
    """\
inputs = tokenizer("Translate to German: The house is small.", return_tensors="pt")
output = model.generate(inputs["input_ids"], max_new_tokens=16)
print(tokenizer.decode(output[0], skip_special_tokens=True))
""",
)
TEXT_CLASSES = Task(
    "text classifier",
    "text-classification",
    "AutoModelForSequenceClassification",
    """\
inputs = tokenizer("I liked this film.", return_tensors="pt")
logits = model(**inputs).logits[0].tolist()
print({model.config.id2label[i]: logit for i, logit in enumerate(logits)})
""",
)
TOKEN_CLASSES = Task(
    "token classifier",
    "token-classification",
    "AutoModelForTokenClassification",
    """\
inputs = tokenizer("Ada lives in London.", return_tensors="pt")
labels = model(**inputs).logits[0].argmax(-1).tolist()
for token, label in zip(tokenizer.convert_ids_to_tokens(inputs["input_ids"][0]), labels):
    print(token, model.config.id2label[label])
""",
)
FILLING = Task(
    "masked language model",
    "fill-mask",
    "AutoModelForMaskedLM",
    """\
inputs = tokenizer(f"The capital of France is {tokenizer.mask_token}.", return_tensors="pt")
logits = model(**inputs).logits[inputs["input_ids"] == tokenizer.mask_token_id]
print(tokenizer.convert_ids_to_tokens(logits[0].topk(5).indices))
""",
)
ANSWERING = Task(
    "question-answering model",
    "question-answering",
    "AutoModelForQuestionAnswering",
    """\
inputs = tokenizer("Where does Ada live?", "Ada lives in London.", return_tensors="pt")
output = model(**inputs)
print(tokenizer.decode(inputs["input_ids"][0, output.start_logits.argmax() : output.end_logits.argmax() + 1]))
""",
)
FEATURES = Task(
    "text encoder",
    "feature-extraction",
    "AutoModel",
    """\
inputs = tokenizer("Hello world", return_tensors="pt")
print(model(**inputs).last_hidden_state.shape)  # a vector for each token
""",
)
TRANSCRIBING = Task(
    "speech recognition model",
    "automatic-speech-recognition",
    "AutoModelForSpeechSeq2Seq",
    f"{_SOUND}print(processor.batch_decode(model.generate(**inputs, max_new_tokens=64), skip_special_tokens=True))\n",
    "import numpy as np\n",
)
TRANSCRIBING_BY_FRAMES = Task(
    "speech recognition model",
    "automatic-speech-recognition",
    "AutoModelForCTC",
    f"{_SOUND}print(processor.batch_decode(model(**inputs).logits.argmax(-1)))\n",
    "import numpy as np\n",
)
IMAGE_CHAT = Task(
    "vision-language chat model",
    "image-text-to-text",
    "AutoModelForImageTextToText",
    f"""{_PICTURE}\
content = [{{"type": "image", "image": image}}, {{"type": "text", "text": "What is in this picture?"}}]
inputs = processor.apply_chat_template(
    [{{"role": "user", "content": content}}],
    add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt",
).to(model.dtype)
{_REPLY.format("processor")}""",
    "from PIL import Image\n",
)
IMAGE_COMPLETION = Task(
    "vision-language model",
    "image-text-to-text",
    "AutoModelForImageTextToText",
    f"""{_PICTURE}\
text = f"{{getattr(processor, 'image_token', '')}}A picture of"
inputs = processor(images=image, text=text, return_tensors="pt").to(model.dtype)
{_REPLY.format("processor")}""",
    "from PIL import Image\n",
)
IMAGE_MATCHING = Task(
    "model that matches images with texts",
    "zero-shot-image-classification",
    "AutoModel",
    f"""{_PICTURE}\
inputs = processor(images=image, text=["a red square", "a dog"], padding=True, return_tensors="pt")
print(model(**inputs.to(model.dtype)).logits_per_image)
""",
    "from PIL import Image\n",
)
EMBEDDING = Task(
    "sentence embedding model",
    "sentence-similarity",
    "SentenceTransformer",
    """\
embeddings = model.encode(["The weather is lovely.", "It is sunny outside.", "He drove to work."])
print(model.similarity(embeddings, embeddings))
""",
)
SPARSE_EMBEDDING = Task("sparse embedding model", "feature-extraction", "SparseEncoder", EMBEDDING.code)
RANKING = Task(
    "reranker",
    "text-ranking",
    "CrossEncoder",
    'print(model.rank("Where does Ada live?", ["Ada lives in London.", "It is sunny outside."]))\n',
)
LOADING = Task("model", None, "AutoModel", "")
_TASKS = [value for value in globals().copy().values() if isinstance(value, Task)]


def _quoted(text: str) -> str:
    """A Python literal, with nothing in it that could end a block of Markdown."""
    return '"' + "".join(char if _PLAIN.fullmatch(char) else f"\\U{ord(char):08x}" for char in text) + '"'


def text_in(task: Task) -> str | None:
    return found[1] if (found := _TEXT.search(task.code)) else None


def example(
    task: Task, *, trust: bool | None, is_adapter: bool = False, keeps_dtype: bool = False, text: str | None = None
) -> str:
    """`trust` is None for a repo with no code. `text` takes the place of the task's own."""
    trusting = "" if trust is None else f", trust_remote_code={trust}"
    if task.is_of_sentence_transformers:
        return f"from sentence_transformers import {task.loader}\n\nmodel = {task.loader}(repo{trusting})\n{task.code}"
    name = "processor" if "processor" in task.code else "tokenizer"
    classes, loader, imports = [f"Auto{name.title()}"], task.loader, task.imports
    loading = f"{name} = {classes[0]}.from_pretrained(repo{trusting})\n"
    if loader and is_adapter:
        loader = loader.replace("Auto", "AutoPeft")
        imports += f"from peft import {loader}\n"
    elif loader:
        classes.insert(0, loader)
    if loader:
        dtype = ', dtype="auto"' * keeps_dtype
        loading += f"model = {loader}.from_pretrained(repo{dtype}{trusting})\n"
    code = task.code if text is None else _TEXT.sub(lambda _: _quoted(text), task.code)
    return f"{imports}from transformers import {', '.join(classes)}\n\n{loading}{code}"


@functools.cache
def _known() -> dict[str, Task]:
    """Every example, without its text."""
    choices = itertools.product(_TASKS, (None, True, False), (False, True), (False, True))
    return {
        example(task, trust=trust, is_adapter=is_adapter, keeps_dtype=keeps_dtype, text=""): task
        for task, trust, is_adapter, keeps_dtype in choices
    }


def examples_in(readme: str) -> tuple[list[str], list[str]]:
    """Those of our own examples that a card holds, for the tokenizer and for the model, without their `repo` line."""
    codes = _BLOCK.findall(REVISION.sub("", readme))
    tasks = {code: task for code in codes if (task := _known().get(_TEXT.sub('""', code)))}
    return [code for code in tasks if not tasks[code].loader], [code for code in tasks if tasks[code].loader]
