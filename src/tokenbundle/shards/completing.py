"""Brings a folder to its finished state: keeps the shards whose input is unchanged, and writes the others."""

import os
from dataclasses import dataclass, replace
from typing import Any

from ..errors import BundleError
from ..texts.places import CorpusFile, Location, explained
from ..texts.reading import Span
from . import planning
from .folder import ShardFolder, changed_input
from .manifest import NAME, Input, Recipe, Shard, shard_name
from .parts import Part, hash_parts, lines_before, placed
from .runners import Runner
from .writing import Job, write_shard

Plan = dict[str, list[Part]]  # by the shard's name, in order


@dataclass(frozen=True)
class Outcome:
    recipe: Recipe
    shards: list[Shard]
    written: list[Shard]
    read_bytes: int


def _stamps(files: list[CorpusFile]) -> list[Any]:
    """Tells whether a file was written to. Only local files are asked, since a store would take a request for each."""
    stamps = []
    for file in files:
        with explained(file, "check the path."):
            found = os.stat(file.location.path) if file.location.is_local else None
        stamps.append(found and (found.st_size, found.st_mtime_ns))
    return stamps


def _sizes(groups: list[list[Part]]) -> list[int]:
    return [sum(part.size_bytes for part in parts) for parts in groups]


def _owners(surveys: list[planning.Survey], plan: Plan) -> dict[str, list[int]]:
    """For each part of each shard, the number of its input."""
    numbers = (number for number, survey in enumerate(surveys) for _ in survey.parts)
    return {name: [next(numbers) for _ in parts] for name, parts in plan.items()}


def _check_whole_files(runner: Runner, folder: ShardFolder, earlier: Recipe, files: list[CorpusFile]) -> None:
    """The first format has one hash for each file, and none for its parts."""
    groups = [[Part(Span(file), file.size_bytes)] for file in files]
    hashes = runner.run("hashing", hash_parts, None, groups, _sizes(groups))
    for before, file, (now,) in zip(earlier.inputs, files, hashes, strict=True):
        if before.sha256 != now.sha256:
            raise folder.refusal(changed_input(before.path, str(file)))


def _kept_shards(
    runner: Runner,
    folder: ShardFolder,
    recipe: Recipe,
    plan: Plan,
    owners: dict[str, list[int]],
    files: list[CorpusFile],
) -> dict[str, Shard]:
    """Hashes all input that an earlier run has encoded, and refuses the folder if any of it has changed."""
    earlier = folder.check(recipe, inputs=True)
    if earlier.recipe is None:
        return {}
    recorded = [shard for shard in earlier.shards if shard.name in plan]
    if earlier.recipe.is_first_format:
        _check_whole_files(runner, folder, earlier.recipe, files)
    groups, kept = [plan[shard.name] for shard in recorded], {}
    for shard, hashes in zip(recorded, runner.run("hashing", hash_parts, None, groups, _sizes(groups)), strict=True):
        for number, before, now in zip(owners[shard.name], shard.parts, hashes, strict=False):
            if before != now:
                raise folder.refusal(changed_input(earlier.recipe.inputs[number].path, str(files[number])))
        if shard.name in earlier.whole:
            kept[shard.name] = replace(shard, parts=hashes)
    return kept


def _finished(
    inputs: list[Input], shards: dict[str, Shard], plan: Plan, owners: dict[str, list[int]]
) -> tuple[list[Input], list[Shard]]:
    """Adds what is known only once all parts have been read: the numbers of bad lines, and the inputs' hashes."""
    inputs, in_order, lines = list(inputs), [], [0] * len(inputs)
    for name, parts in plan.items():
        in_order.append(placed(shards[name], parts[0], lines[owners[name][0]]))
        for number, found in zip(owners[name], shards[name].parts, strict=True):
            lines[number] += found.lines
            if not inputs[number].cuts:
                inputs[number] = replace(inputs[number], sha256=found.sha256)
    return inputs, in_order


def complete(runner: Runner, job: Job, files: list[CorpusFile], out: Location) -> Outcome:
    recipe, stamps = job.folder.recipe, _stamps(files)
    groups = planning.survey_groups(files, recipe.shard_bytes)
    sizes = [sum(file.size_bytes for file in group) for group in groups]
    found = runner.run("planning", planning.survey_all, (recipe.shard_bytes, recipe.lines), groups, sizes)
    surveys = [survey for group in found for survey in group]
    recipe = replace(recipe, inputs=[survey.input for survey in surveys])
    plan = {shard_name(i): parts for i, parts in enumerate(planning.shard_parts(surveys, recipe.shard_bytes))}

    folder, owners = ShardFolder(out, recipe), _owners(surveys, plan)
    shards = _kept_shards(runner, folder, recipe, plan, owners, files)
    if not job.skip_bad and (bad := next((shard for shard in shards.values() if shard.skipped_count), None)):
        first = plan[bad.name][0]
        line = placed(bad, first, lines_before(first)).skipped[0]
        raise BundleError(f"{line}", "an earlier run skipped it, so pass --skip-bad again.")
    due = [(name, parts) for name, parts in plan.items() if name not in shards]
    sizes, written = _sizes([parts for _, parts in due]), []
    if is_unfinished := bool(due) or not out.fs.exists((out / NAME).path):
        folder.begin(recipe, list(shards.values()))
        written = runner.run("encoding", write_shard, replace(job, folder=folder), due, sizes)
        for file, before, after in zip(files, stamps, _stamps(files), strict=True):
            if before != after:
                raise BundleError("it changed while it was being read", f"delete {out}, and run it again.", place=file)
    inputs, in_order = _finished(recipe.inputs, shards | {shard.name: shard for shard in written}, plan, owners)
    if not any(shard.documents for shard in in_order):
        folder.tidy()
        cause = next((f" ({shard.skipped[0]})" for shard in in_order if shard.skipped), "")
        raise BundleError(f"the corpus has no document{cause}", "check the files and --field.", place=files[0])
    if is_unfinished:
        folder.end(replace(recipe, inputs=inputs), in_order)
    folder.tidy()
    return Outcome(recipe, in_order, written, sum(sizes))
