"""Compares every marker and id that a config states with the other configs, the tokenizer and the source."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from ..bundle.names import CONFIG, GENERATION_CONFIG, SPECIAL_TOKENS_MAP, TOKENIZER_CONFIG
from ..families.markers import LOOKS_LIKE_A_MARKER
from ..formats.settings import content_of
from ..report import Check, Finding
from .chat_checks import has_chats
from .reader import Reader
from .repo import Repo
from .stated_settings import StatedSettings, ids_in, roles_in

_ROLES = ("bos", "eos", "pad", "sep", "unk", "cls", "mask")
_OTHER_KEYS = ("decoder_start_token_id", "forced_bos_token_id", "forced_eos_token_id")


class MarkerChecks:
    """`end` is the token that ends the assistant's turn. `listed` has the ids that some file gives a token."""

    def __init__(
        self,
        reader: Reader,
        repo: Repo,
        source_settings: StatedSettings,
        end: int | None,
        listed: Collection[int] | None,
    ) -> None:
        self.reader, self.repo, self.source_settings, self.end, self.listed = reader, repo, source_settings, end, listed
        self.roles: Mapping[str, str] = reader.facts["roles"]
        self.ids: Mapping[str, int | None] = {
            role: reader.facts["special"].get(name) for role, name in self.roles.items()
        }
        config = repo.config(CONFIG)
        inner = config.get("text_config")
        inner = (
            {key: value for key, value in inner.items() if config.get(key) is None} if isinstance(inner, dict) else {}
        )
        self.configs: dict[str, Mapping[str, Any]] = {
            CONFIG: config | inner,
            GENERATION_CONFIG: repo.config(GENERATION_CONFIG),
        }

    def name_of(self, i: int) -> str | None:
        return self.reader.ask("spellings", [i])[0][0] if i < self.reader.facts["size"] else None

    def id_of(self, name: str) -> list[int]:
        return [i for i in self.reader.ask("ids_of", [name]) if isinstance(i, int) and self.name_of(i) == name]

    def check_roles(self, *, is_ours: bool) -> Check:
        findings = [
            *self._roles_in_two_files(is_ours),
            *self._roles_without_tokens(),
            *self._roles_of_the_source(),
            *self._padding(),
        ]
        return self.reader.check("markers", len(self.roles), "markers", findings)

    def _roles_in_two_files(self, is_ours: bool) -> Iterator[Finding]:
        """Our code writes every role into both files. In other repos, one file may leave a role to the other."""
        configs = [roles_in(self.repo.config(name)) for name in (TOKENIZER_CONFIG, SPECIAL_TOKENS_MAP)]
        owes_both = is_ours and SPECIAL_TOKENS_MAP in self.repo.names
        for role in configs[0] | configs[1]:
            one, other = (config.get(role) for config in configs)
            if one != other and (owes_both or (one and other)):
                first, second = (repr(name) if name else "not set" for name in (one, other))
                problem = f"{role} is {first} in {TOKENIZER_CONFIG}, and {second} in {SPECIAL_TOKENS_MAP}"
                remedy = "name the marker of training in both, since readers differ in which they take"
                expected, found = (self.id_of(name) if name else [] for name in (one, other))
                yield Finding(problem, remedy, other or one, expected, found, part="markers")

    def _roles_without_tokens(self) -> Iterator[Finding]:
        """transformers makes a control token of whatever has a role, with a new id if need be."""
        for file in (TOKENIZER_CONFIG, SPECIAL_TOKENS_MAP):
            config = self.repo.config(file)
            named = list(roles_in(config).items())
            for key in ("additional_special_tokens", "extra_special_tokens"):
                named += [
                    (key, str(content_of(each))) for each in (config[key] if isinstance(config.get(key), list) else ())
                ]
            for role, name in named:
                i = self.reader.facts["special"].get(name)
                ids = self.id_of(name) if i is None else [i]
                if self.listed is not None and not (ids and ids[0] in self.listed):
                    problem = f"{file} names {name!r} as {role}, and no file has such a token"
                    yield Finding(
                        problem, "name one of the vocabulary's control tokens", name, None, ids, part="markers"
                    )
                    return

    def _roles_of_the_source(self) -> Iterator[Finding]:
        """If the source pads with EOS, a repo that has another PAD gets only a warning."""
        for role, name in self.source_settings.roles.items():
            if self.roles.get(role) not in (name, self.source_settings.chosen.get(role, name)):
                own = self.roles.get(role)
                is_mended = role == "pad_token" and name == self.source_settings.roles.get("eos_token")
                problem = f"{role} is {'not set' if own is None else repr(own)}, and in the source it is {name!r}"
                found = self.id_of(own) if own else []
                yield Finding(
                    problem,
                    f"set {role} as in training",
                    name,
                    self.id_of(name),
                    found,
                    bool(is_mended and own),
                    "markers",
                )

    def _padding(self) -> Iterator[Finding]:
        if self.end is not None and self.ids.get("pad_token") == self.end:
            problem = "PAD is the token that ends a turn, so a collator that masks PAD never trains the model to stop"
            remedy = "for fine-tuning, name another control token as pad_token, and in the configs"
            yield Finding(problem, remedy, self.roles["pad_token"], None, [self.end], True, "markers")

    def check_stated_ids(self) -> Check | None:
        keys = [*(f"{role}_token_id" for role in _ROLES), *_OTHER_KEYS]
        stated = [(file, key, i) for file, config in self.configs.items() for key in keys for i in ids_in(config, key)]
        findings = [finding for each in stated if (finding := self._no_marker(*each))]
        if all(finding.warning for finding in findings):
            findings += [finding for role in _ROLES for finding in self._other_marker(role)]
        return self.reader.check("ids in the configs", len(stated), "ids", findings) if stated else None

    def _no_marker(self, file: str, key: str, i: int) -> Finding | None:
        """A model may also stop at a line end."""
        name, own = self.name_of(i), self.ids.get(key.removesuffix("_id"))
        if i in self.reader.added or i in self.ids.values() or (name and LOOKS_LIKE_A_MARKER.fullmatch(name)):
            return None
        text = None if name is None else str(self.reader.decode([[i]])[0])
        what = (
            f"past the table of {self.reader.facts['size']:,} ids" if name is None else f"the ordinary token {text!r}"
        )
        is_mild = (
            key == "eos_token_id" and own in ids_in(self.configs[file], key) and text is not None and text.isspace()
        )
        remedy = f"set it to {'a control token, or null' if own is None else own}"
        return Finding(
            f"{file} has {i} as its {key}, which is {what}",
            remedy,
            text,
            None if own is None else [own],
            [i],
            is_mild,
            "markers",
        )

    def _other_marker(self, role: str) -> Iterator[Finding]:
        key, own = f"{role}_token_id", self.ids.get(f"{role}_token")
        stated = {file: ids for file, config in self.configs.items() if (ids := ids_in(config, key))}
        first, last = stated.get(CONFIG), stated.get(GENERATION_CONFIG)
        if first and last and not set(first) & set(last):
            problem = f"{key} is {first} in {CONFIG}, and {last} in {GENERATION_CONFIG}"
            # A model that was tuned for chat often keeps the base model's EOS in config.json, which nothing reads then.
            is_mild = (
                role == "eos"
                and own in last
                and self.end in last
                and tuple(last) != tuple(first)
                and not self.source_settings.stops
            )
            yield Finding(
                problem, "give both the id of training", self.name_of(last[0]), first, last, is_mild, "markers"
            )
        elif (given := last or first) and own is not None and own not in given:
            file, name = GENERATION_CONFIG if last else CONFIG, self.name_of(given[0])
            problem = f"{file} has {key} {given} ({name!r}), and the tokenizer {own} ({self.name_of(own)!r})"
            # A tokenizer with no PAD of its own often pads with EOS, whatever the model's config has.
            pads_with_eos = role == "pad" and own == self.ids.get("eos_token") and bool(self.repo.headers)
            is_mild = pads_with_eos or (role == "eos" and self.end in given)
            yield Finding(problem, f"set it to {own}, or mend {role}_token", name, [own], given, is_mild, "markers")

    def check_stop_ids(self, *, may_be_a_base_model: bool) -> Check | None:
        """None where the repo says nothing about generation, or nothing says where it is to stop.

        A missing end of the turn is only a warning in a repo with no chat format, and for what may be a base model
        that stops at the tokenizer's EOS.
        """
        file = GENERATION_CONFIG if GENERATION_CONFIG in self.repo.names else CONFIG
        config = self.configs[file]
        if (self.end is None and not self.source_settings.stops) or (
            file == CONFIG and not self.source_settings.stops and "eos_token_id" not in config
        ):
            return None
        if file not in self.repo.names:
            return None
        stops, findings = ids_in(config, "eos_token_id"), []
        if self.end is not None and self.end not in stops and (file != CONFIG or "eos_token_id" in config):
            problem = f"the stop ids in {file} lack the end of the assistant's turn, so generation runs on"
            is_base = may_be_a_base_model and self.ids.get("eos_token") in stops
            remedy = f"{'if the model is tuned to chat, ' * is_base}add {self.end} to eos_token_id"
            is_mild = is_base or not has_chats(self.reader)
            findings.append(
                Finding(problem, remedy, self.name_of(self.end), [*stops, self.end], stops, is_mild, "markers")
            )
        elif lost := [i for i in self.source_settings.stops if i not in stops]:
            problem = f"the stop ids in {file} lack {lost[0]}, which the source stops at"
            remedy = "add it to eos_token_id"
            findings.append(
                Finding(problem, remedy, self.name_of(lost[0]), list(self.source_settings.stops), stops, part="markers")
            )
        return self.reader.check("stop ids", len(stops), "ids", findings)
