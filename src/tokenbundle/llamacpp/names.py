"""The tokens that llama.cpp knows by their names."""

# llama.cpp stops at a token that has one of these names, whatever the file says.
STOP_NAMES = {
    *("<|endoftext|>", "<|end_of_text|>", "<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>", "</s>"),
    *("<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "<EOT>", "_<EOT>", "[EOT]", "[EOS]", "<eos>", "<turn|>"),
    *("<|tool_response>", "<end_of_utterance>", "<｜end▁of▁sentence｜>"),
}
# It also treats those names as control tokens, and its markers for filling in code. Only markers that a vocabulary
# could learn from a corpus are listed.
CONTROL_NAMES = STOP_NAMES | {"<PRE>", "▁<PRE>", "<SUF>", "▁<SUF>", "<MID>", "▁<MID>", "<PAD>", "[PAD]", "<REPO>"}
