// Renders a chat as transformers.js does, from the config alone: node render_with_npm.mjs BUNDLE < variables.json
import { readFileSync } from "node:fs";
import { Template } from "@huggingface/jinja";

const read = (path) => JSON.parse(readFileSync(path, "utf8"));
const template = new Template(read(`${process.argv[2]}/tokenizer_config.json`).chat_template);
console.log(JSON.stringify(template.render(read(0))));
