"""Installs: by CMake and as a wheel, each used where neither the checkout nor the toolchain can be seen."""

import json
import os
import re
import shutil
import ssl
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from stand_in_hub import StandInHub
from support import BIN, CPU_CEILING, SMOL

ROOT = BIN.parents[2]
TOOLCHAIN = (ROOT / ".env/build").resolve()
BOOTSTRAP = (ROOT / ".env/bootstrap").resolve()
ROW = {"input_ids": [5, 6, 7]}


def output(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=3000, **options)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout


def elsewhere(*command):
    """The command, in a mount namespace where the checkout and the toolchain are empty folders."""
    hide = 'mount -t tmpfs none "$1" && mount -t tmpfs none "$2" && shift 2 && cd / && exec "$@"'
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", hide, "sh", TOOLCHAIN, ROOT, *command]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    import pyarrow.parquet

    folder = tmp_path_factory.mktemp("files")
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([ROW]), folder / "rows.parquet")
    options = "req -x509 -nodes -newkey ed25519 -subj /CN=hub -addext subjectAltName=IP:127.0.0.1"
    output(TOOLCHAIN / "bin/openssl", *options.split(), "-keyout", folder / "key", "-out", folder / "certificate")
    return folder


@pytest.fixture
def hub(files, tiny):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(files / "certificate", files / "key")
    hub = StandInHub(tls)
    hub.publish("maker/tiny", {file.name: file.read_bytes() for file in Path(tiny).iterdir()})
    yield hub
    hub.close()


def scoring(model, files):
    return ["score", model, "--input", files / "rows.parquet", "--json", "--quiet"]


def check_command(prefix, tiny, files, hub, home):
    program = prefix / "bin/pintpot"
    assert program.read_bytes()[:4] == b"\x7fELF"
    certificates = next(prefix.glob("lib*/pintpot/cacert.pem"))
    libraries = list(certificates.parent.glob("pp_*"))
    for binary in [program, *libraries, *prefix.rglob("pintpot/_core*.so")]:
        assert bytes(TOOLCHAIN / "lib") not in binary.read_bytes(), binary
        needs = output(*TOOLCHAIN.glob("bin/*-gnu-readelf"), "--dynamic", "--version-info", binary)
        for name in set(re.findall(r"Shared library: \[(.+)\]", needs)) - {library.name for library in libraries}:
            is_nvidias = binary.name == "pp_cuda.so" and name.startswith("libcublasLt.")
            assert is_nvidias or re.match(r"ld-linux|lib(c|m|dl|rt|pthread|resolv)\.so", name), f"{binary} needs {name}"
        assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", needs)), default=0) <= 28, binary

    def minimum(*command):
        plan = output(*command, "score", tiny, "--input", "-", "--plan", "--json", input=json.dumps(ROW))
        return json.loads(plan)["minimum_memory_bytes"]

    assert minimum(*elsewhere(program)) == minimum(BIN / "pintpot")

    # Only the certificates that came with it can vouch for the stand-in.
    env = {"PATH": os.defpath, "HOME": str(home), "HF_ENDPOINT": hub.url, **CPU_CEILING}
    download = elsewhere(program, *scoring("maker/tiny", files))
    assert "certificate" in subprocess.run(download, env=env, capture_output=True, text=True).stderr
    assert certificates.read_text().count("BEGIN CERTIFICATE") > 50
    certificates.write_text(certificates.read_text() + (files / "certificate").read_text())
    assert output(*download, env=env) == output(BIN / "pintpot", *scoring(tiny, files))

    for shell, script in [("bash", "bash-completion/*/pintpot"), ("zsh", "zsh/*/_pintpot"), ("fish", "fish/*/*.fish")]:
        assert next((prefix / "share").glob(script)).read_text() == output(program, "completion", shell)


BESIDE_OTHER_COPIES = """
import ctypes, json, pathlib, ssl, sys
for library in ["libstdc++.so.6", "libz.so.1"]:
    ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
import pintpot
(row,) = pintpot.load("maker/tiny", quiet=True).score(pathlib.Path(sys.argv[1]))
print(json.dumps(list(row.logprobs)))
"""


def check_module(python, tiny, files, hub, home, **env):
    env |= {"PATH": os.defpath, "HOME": str(home), "HF_ENDPOINT": hub.url, "SSL_CERT_FILE": str(files / "certificate")}
    logprobs = json.loads(output(*python, "-c", BESIDE_OTHER_COPIES, files / "rows.parquet", env=env))
    assert logprobs == pytest.approx(json.loads(output(BIN / "pintpot", *scoring(tiny, files)))["logprobs"])


def test_the_module_keeps_to_its_own_libraries(tiny, files, hub, tmp_path):
    check_module([sys.executable], tiny, files, hub, tmp_path, PYTHONPATH=str(BIN.parent / "python"))


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cmake")
    output(TOOLCHAIN / "bin/cmake", "--install", BIN.parent, "--prefix", folder / "installed")
    yield (folder / "installed").rename(folder / "moved here")
    shutil.rmtree(folder)


def test_every_package_is_a_tool_or_has_its_licence_installed(prefix):
    tools = {"gxx", "sysroot_linux-64", "cmake", "ninja", "ccache", "pkg-config", "gtest", "benchmark", "mpich"}
    packages = set(re.findall(r"^  - ([\w-]+)", (ROOT / "environment.yml").read_text().split("dependencies")[1], re.M))
    folder = prefix / "share/doc/pintpot/licenses"
    listed = re.findall(r"^(\S+) \S+: ", (folder / "README.txt").read_text(), re.MULTILINE)
    assert all(any((folder / name).iterdir()) for name in listed)
    carried = {name.removesuffix("-static") for name in packages - tools} | {"libstdcxx", "icu", "ca-certificates"}
    assert carried <= {name.removesuffix("-static") for name in listed}


@pytest.mark.full
def test_an_install_by_cmake_stands_alone(prefix, tiny, files, hub, tmp_path):
    check_command(prefix, tiny, files, hub, tmp_path)


@pytest.mark.full
def test_the_example_builds_against_the_package(prefix, smol, tmp_path):
    env = os.environ | {"PATH": f"{TOOLCHAIN}/bin:{os.environ['PATH']}", "CXX": "g++"}
    output("cmake", "-GNinja", "-S", ROOT / "examples/cpp", "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}", env=env)
    output("cmake", "--build", tmp_path, env=env)
    expected = output(BIN / "pintpot", "run", smol, "Hi", "--max-new-tokens", 16, "--temperature", 0)
    assert output(tmp_path / "ask", SMOL, "Hi") == expected


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """By pip, from a git URL of the working tree. It borrows the toolchain, for the sake of the compiler's cache."""
    folder = tmp_path_factory.mktemp("wheel")
    git = ["git", "--git-dir", folder / "repository", "--work-tree", ROOT, "-c", "user.name=a", "-c", "user.email=a@b"]
    for step in ["init", "add --all", "commit --message=all"]:
        output(*git, *step.split())
    output(sys.executable, "-m", "venv", "--without-pip", folder / "builder")
    output(BOOTSTRAP / "bin/uv", "pip", "install", "--python", folder / "builder", "pip")
    env = os.environ | {"PINTPOT_TOOLCHAIN": str(TOOLCHAIN), "nanobind_DIR": str(BOOTSTRAP / "nanobind/cmake")}
    env["PINTPOT_CUDA"] = "off"  # Or what is tested would depend on whether this machine has a driver.
    output(folder / "builder/bin/pip", "wheel", "-w", folder, f"git+file://{folder}/repository", env=env)
    yield next(folder.glob("*.whl"))
    shutil.rmtree(folder)


def pip(wheel, environment, *arguments):
    output(sys.executable, "-m", "venv", "--without-pip", environment)
    output(wheel.parent / "builder/bin/pip", "--python", environment / "bin/python", *arguments)


@pytest.mark.full
def test_the_wheel_is_small_and_complete(wheel):
    assert wheel.stat().st_size < 40_000_000 and re.search(r"-(cp\d+)-\1-manylinux_2_28_", wheel.name)
    names = "\n".join(zipfile.ZipFile(wheel).namelist())
    for name in ["pintpot/py.typed", "pintpot/_model.pyi", "licenses/LICENSE", "bundled/openssl/", "bundled/nanobind/"]:
        assert name in names


@pytest.mark.full
def test_auditwheel_confirms_the_wheels_tag(wheel):
    verdict = output(BOOTSTRAP / "bin/uv", "tool", "run", "auditwheel", "show", wheel)
    assert 'platform tag: "manylinux_2_28_' in " ".join(verdict.split())


@pytest.mark.full
def test_the_wheel_stands_alone(wheel, tiny, files, hub, tmp_path):
    environment = tmp_path / "an environment"
    pip(wheel, environment, "install", wheel)
    check_module(elsewhere(environment / "bin/python"), tiny, files, hub, tmp_path / "one")
    check_command(environment, tiny, files, hub, tmp_path / "another")
    pip(wheel, environment, "install", "--target", tmp_path / "target", wheel)
    pip(wheel, environment, "uninstall", "--yes", "pintpot")
    assert not [path for path in environment.rglob("*pintpot*") if path.is_file()]
    python = elsewhere(environment / "bin/python")
    check_module(python, tiny, files, hub, tmp_path / "one", PYTHONPATH=str(tmp_path / "target"))


@pytest.mark.full
def test_the_mpi_extra_gives_several_processes(wheel, tiny, tmp_path):
    rows = tmp_path / "rows.jsonl"
    rows.write_text(f"{json.dumps(ROW)}\n" * 4)
    arguments = ["score", tiny, "--input", rows, "--json", "--quiet"]
    command = elsewhere(tmp_path / "bin/pintpot", *arguments, "--num-processes", "2")
    pip(wheel, tmp_path, "install", wheel)
    assert "pintpot[mpi]" in subprocess.run(command, capture_output=True, text=True).stderr
    pip(wheel, tmp_path, "install", f"{wheel}[mpi]")
    assert output(*command) == output(BIN / "pintpot", *arguments)
