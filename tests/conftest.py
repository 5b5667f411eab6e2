import sys

import pytest
from support import BIN

sys.path.insert(0, str(BIN.parent / "python"))


@pytest.fixture(scope="session")
def smol():
    from tiny_models import smol_folder

    return smol_folder()


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A random Llama with no tokenizer. Copy it before changing it."""
    from tiny_models import save_decoder

    return save_decoder(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def chatty(tmp_path_factory):
    """A random Llama with SmolLM2's tokenizer and chat template."""
    from tiny_models import add_smol_tokenizer, save_decoder

    return add_smol_tokenizer(save_decoder(tmp_path_factory.mktemp("chatty"), vocab_size=49152))
