"""Loads a data set as a trainer would, and prints each line as a model's chat template renders it."""

import json
import sys
from importlib.metadata import distribution

from datasets import load_dataset
from transformers.utils.chat_template_utils import render_jinja_template

file, *templates = sys.argv[1:]
rows = load_dataset("json", data_files=file, split="train")
rendered = {}
for name in templates:
    template = distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja").read_text("utf-8")
    rendered[name] = [
        render_jinja_template([row["messages"]], tools=row["tools"], chat_template=template)[0][0]
        for row in rows
    ]
print(json.dumps({"rows": rows.to_list(), "rendered": rendered}))
