"""What the tests of writing quantized models share."""

import bitsandbytes
import torch
import transformers
from peft_adapters import contents_of, model_class, no_warning
from support import MIB, pintpot

SETTINGS = {
    "nf4": dict(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True),
    "int8": dict(load_in_8bit=True),
}


def loaded_by_bitsandbytes(folder, scheme):
    settings = transformers.BitsAndBytesConfig(**SETTINGS[scheme])
    return model_class(folder).from_pretrained(folder, quantization_config=settings, device_map="cpu")


def load_quantized(folder):
    with no_warning():
        return model_class(folder).from_pretrained(folder, device_map="cpu")


def decoded_by_bitsandbytes(model):
    """Each quantized layer's weight in f32, as [out, in]. Call it before a forward pass, which may repack them."""
    weights = {}
    for name, module in model.named_modules():
        if isinstance(module, bitsandbytes.nn.Linear4bit):
            state = module.weight.quant_state
            dtype, state.dtype = state.dtype, torch.float32
            weights[f"{name}.weight"] = bitsandbytes.functional.dequantize_4bit(module.weight.data, state)
            state.dtype = dtype
        elif isinstance(module, bitsandbytes.nn.Linear8bitLt):
            weights[f"{name}.weight"] = module.weight.data * module.weight.SCB[:, None] / 127
    return weights


def assert_same_files_at_every_budget(output, *job, extra=(3 * MIB, 40 * MIB, 999 * MIB)):
    """Also that each budget holds, that the smallest is the smallest, and that the job is quiet."""
    results = []
    for threads, more in [(1, 0), (5, 0), *((2, more) for more in extra)]:
        command = [*job, "-o", output, "--overwrite", "--threads", threads]
        smallest = pintpot(*command, "--plan", "--json").rows[0]["minimum_memory_bytes"]
        assert f"--memory {smallest // MIB}MiB" in pintpot(*command, "--memory", smallest - 1, status=3).stderr
        outcome = pintpot(*command, "--memory", smallest + more, "--quiet", "--json")
        assert outcome.peak_bytes <= smallest + more and outcome.stderr == ""
        results.append((outcome.stdout, contents_of(output)))
    assert bool(results == results[:1] * len(results))
