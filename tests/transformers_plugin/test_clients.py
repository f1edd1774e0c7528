"""The folders in the clients that people serve with. `scripts/environment optimum` and `js` install those."""

import json
import subprocess
from pathlib import Path

import pytest

import onnxport_transformers
from tests.transformers_plugin import tiny

pytestmark = pytest.mark.slow
ENVIRONMENTS = Path(__file__).parents[2] / ".venvs"
STEPS = 6

OPTIMUM = """
import json, sys, transformers
from optimum import onnxruntime
text, steps, *folders = sys.argv[1:]
for task, folder in zip(("CausalLM", "Seq2SeqLM"), folders):
    model = getattr(onnxruntime, f"ORTModelFor{task}").from_pretrained(folder, subfolder="onnx")
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt", return_token_type_ids=False)
    print(json.dumps(model.generate(**inputs, max_new_tokens=int(steps), do_sample=False).tolist()))
"""
JS = """
import * as hf from "@huggingface/transformers";
const [text, steps, ...folders] = process.argv.slice(1);
hf.env.allowRemoteModels = false;
for (const [index, task] of ["CausalLM", "Seq2SeqLM"].entries()) {
  const model = await hf[`AutoModelFor${task}`].from_pretrained(folders[index], { dtype: "fp32" });
  const inputs = await (await hf.AutoTokenizer.from_pretrained(folders[index]))(text);
  const tokens = await model.generate({ ...inputs, max_new_tokens: Number(steps), do_sample: false });
  console.log(JSON.stringify([Array.from(tokens.data, Number)]));
}
"""
COMMANDS = {
    "optimum": [ENVIRONMENTS / "optimum/bin/python", "-I", "-c", OPTIMUM],
    "js": ["node", "--input-type=module", "-e", JS],
}


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    """For a decoder and for an encoder with a decoder: the folder, and the library's tokens."""
    found, inputs = {}, tiny.tokenizer()(tiny.TEXTS[0], return_tensors="pt")
    for model in (tiny.llama(), tiny.t5()):
        folder = tmp_path_factory.mktemp("served") / "model"
        onnxport_transformers.export(model, folder, processor=tiny.tokenizer(), verify=False)
        found[folder] = model.generate(**inputs, max_new_tokens=STEPS, do_sample=False).tolist()
    return found


@pytest.mark.parametrize("client", COMMANDS)
def test_a_client_generates_the_librarys_tokens(client, exports):
    if not (ENVIRONMENTS / client).exists():
        pytest.skip(f"run `scripts/environment {client}` first")
    command = [*COMMANDS[client], tiny.TEXTS[0], str(STEPS), *exports]
    done = subprocess.run(command, cwd=ENVIRONMENTS / client, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert list(map(json.loads, done.stdout.splitlines()[-2:])) == list(exports.values())
