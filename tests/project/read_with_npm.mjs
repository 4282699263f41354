// Prints the ids that npm's @huggingface/tokenizers gives: node read_with_npm.mjs BUNDLE < texts.json
import { readFileSync } from "node:fs";
import { Tokenizer } from "@huggingface/tokenizers";

const read = (path) => JSON.parse(readFileSync(path, "utf8"));
const bundle = process.argv[2];
const tokenizer = new Tokenizer(read(`${bundle}/tokenizer.json`), read(`${bundle}/tokenizer_config.json`));
console.log(JSON.stringify(read(0).map((text) => tokenizer.encode(text).ids)));
