"""Brings the root bundle up to date after a change to remote code, and records that code's hashes as released."""

import tokenbundle
from tokenbundle import remote
from tokenbundle.files import read_json, sha256, write_json
from tokenbundle.verification.remote_code import RELEASED

released = read_json(RELEASED)
for glob in ("bundle_*.py", "configuration_*.py", "modeling_*.py", "tokenization_*.py"):
    for path in remote.FOLDER.glob(glob):
        released[path.name] = sorted({*released.get(path.name, ()), sha256(path)})
write_json(RELEASED, released)
tokenbundle.pack(remote.FOLDER, remote.FOLDER)
