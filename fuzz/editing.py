"""A fuzzer's bytes as a few edits to a valid file."""

import atheris


def edited(valid: bytes, choices: atheris.FuzzedDataProvider) -> bytes:
    data = bytearray(valid)
    for _ in range(choices.ConsumeIntInRange(1, 4)):
        at, other = (choices.ConsumeIntInRange(0, len(data)) for _ in range(2))
        size = choices.ConsumeIntInRange(0, 12)
        new = data[other : other + size] if choices.ConsumeBool() else choices.ConsumeBytes(size)
        data[at : at + choices.PickValueInList([0, size, 1, 9, len(data)])] = new
    return bytes(data)
