"""The model of a bundle whose vocabulary changes. torch is imported only if there is one."""

from collections.abc import Sequence
from pathlib import Path

from ..errors import BundleError
from ..extras import optional_package
from ..models.memory import fits_in_memory
from ..models.saved import SavedModel, find_saved_model
from ..verification.saved_model_checks import foreign_code
from .tables import find_tables, parameter_count
from .vocabulary import Vocabulary

# A CPU reads a byte of text in a time that grows with the parameters. This is about 20 s on two cores.
_BYTES_TIMES_PARAMETERS = 1e12
_MEASURED_BYTES = range(2_000, 32_001)


class Model:
    """It is the model in `folder` as it is at the time, before the change or after it."""

    def __init__(self, saved: SavedModel, size: int, *, trust_remote_code: bool, measures: bool) -> None:
        self._torch = optional_package("torch", "model")
        self.saved, self.tables, self.parameters = saved, find_tables(saved, size), parameter_count(saved)
        self.cause_not_to_run = self._cause_not_to_run(trust_remote_code)
        self.measures = measures and not self.cause_not_to_run

    @staticmethod
    def in_folder(folder: Path, size: int, **options: bool) -> "Model | None":
        return Model(saved, size, **options) if (saved := find_saved_model(folder)) else None

    def _cause_not_to_run(self, trust_remote_code: bool) -> str | None:
        config = self.saved.config
        names = [*map(str, config.get("architectures") or ()), *(config.get("auto_map") or ())]
        if not any(name.endswith(("ForCausalLM", "LMHeadModel")) for name in names):
            return "it is not a causal language model"
        if (foreign := foreign_code(self.saved)) and not trust_remote_code:
            return f"it has code that is not ours ({', '.join(foreign[:3])}), which needs --trust-remote-code"
        from .measuring import fits_on_gpu

        if not fits_in_memory(self.parameters * (1 if fits_on_gpu(self.saved) else 3)):  # A CPU holds them as float32.
            return f"its {self.parameters:,} parameters do not fit in the free memory"
        return None

    def refuse_tuning(self) -> None:
        if self.cause_not_to_run:
            raise BundleError(f"the model cannot be tuned, since {self.cause_not_to_run}", "leave --tune-minutes out.")

    def sample(self, texts: Sequence[str]) -> list[str]:
        """As many of the first texts as the model reads in a short time."""
        wanted = _MEASURED_BYTES[-1] if self._torch.cuda.is_available() else _BYTES_TIMES_PARAMETERS / self.parameters
        room, taken = min(max(wanted, _MEASURED_BYTES[0]), _MEASURED_BYTES[-1]), []
        for text in texts:
            if room <= 0:
                break
            taken.append(text)
            room -= len(text.encode())
        return taken

    def losses(self, vocabulary: Vocabulary, start: list[int], samples: Sequence[Sequence[str]]) -> list[float | None]:
        """The bits per byte on each sample, or None."""
        if not (self.measures and any(samples)):
            return [None] * len(samples)
        from .measuring import bits_per_byte, load_network

        network = load_network(self.saved)
        return [bits_per_byte(network, vocabulary, start, texts) if texts else None for texts in samples]
