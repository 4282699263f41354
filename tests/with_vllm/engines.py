import gc
from contextlib import contextmanager

import pytest
import torch
from vllm import LLM
from vllm.distributed import cleanup_dist_env_and_memory

CHUNK = 100  # tokens in one step, so that chunks end inside the cache's blocks


@contextmanager
def engine_of(bundle, **options):
    """An engine in this process that compiles nothing. Importing vLLM again, or compiling, takes half a minute."""
    usual = {"dtype": "float32", "enforce_eager": True, "max_logprobs": -1, "max_num_batched_tokens": CHUNK}
    with pytest.MonkeyPatch.context() as patch, torch.compiler.set_stance("force_eager"):
        patch.setenv("VLLM_ENABLE_V1_MULTIPROCESSING", "0")
        engine = LLM(str(bundle), max_num_seqs=8, **usual | options)
        try:
            yield engine
        finally:
            engine.llm_engine.engine_core.shutdown()
            gc.collect()
            cleanup_dist_env_and_memory()
