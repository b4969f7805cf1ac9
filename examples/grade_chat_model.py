"""Has an instruction model answer the prompts of `igsm generate --shots`, for `igsm check`."""

import json
import sys

from transformers import AutoModelForCausalLM, AutoTokenizer

name, most_tokens = sys.argv[1], int(sys.argv[2])
tokenizer = AutoTokenizer.from_pretrained(name)
model = AutoModelForCausalLM.from_pretrained(name, dtype="float32")  # bfloat16 is slow on most CPUs
for record in map(json.loads, sys.stdin):
    chat = [{"role": "user", "content": record["prompt"]}]
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    written = model.generate(**inputs, max_new_tokens=most_tokens, do_sample=False)
    written = written[0, inputs["input_ids"].shape[1] :]
    output = tokenizer.decode(written, skip_special_tokens=True)
    cut_off = written[-1].item() != tokenizer.eos_token_id
    print(json.dumps(record | {"model": name, "output": output, "cut_off": cut_off}), flush=True)
