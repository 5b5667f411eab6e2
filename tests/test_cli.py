from support import pintpot


def test_version():
    assert pintpot("--version").stdout.startswith("pintpot 0.")
