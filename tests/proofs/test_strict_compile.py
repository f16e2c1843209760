"""Every template and helper function as strict OpenCL C 1.2."""

import re
import shutil
import subprocess

import pytest
from forced_schedules import GROUPS, convert_group

from litecl.kernels_cl.family import template
from litecl.kernels_cl.program import program_text
from litecl.kernels_cl.targets import TARGETS
from proofs.spec_sample import TEMPLATES, convert_sample, templates_in, variant_of

STRICT = ["-x", "cl", "-cl-std=CL1.2", "-fsyntax-only", "-Wall", "-Werror", "-pedantic-errors"]
STRICT += ["-Wno-unused", "-Wdouble-promotion"]
# The whole header, since clang's quicker table of built-ins ties vload_half to cl_khr_fp16.
STRICT += ["-cl-no-stdinc", "-Xclang", "-finclude-default-header"]
# With 32-bit pointers and no extension; then with halves. Neither has doubles.
DEVICES = {"bare": ("spir", "-all"), "halves": ("spir64", "-all,+cl_khr_fp16")}

pytestmark = pytest.mark.skipif(not shutil.which("clang"), reason="clang is not installed")


def complaints(program, device):
    if re.search(r"\dU?LL\b", program):  # clang takes it without a word
        return "long long is reserved"
    triple, extensions = DEVICES[device]
    command = ["clang", *STRICT, "-target", triple, "-Xclang", f"-cl-ext={extensions}", "-"]
    done = subprocess.run(command, input=program, capture_output=True, text=True)
    return done.stderr[:3000] or ("failed" if done.returncode else "")


@pytest.fixture(scope="module")
def conversions():
    samples = [convert_sample(target) for target in TARGETS]
    return [*samples, convert_sample("gpu", "fp16"), *(convert_group(x, "gpu")[0] for x in GROUPS)]


def test_every_template(conversions):
    assert set().union(*map(templates_in, conversions)) == TEMPLATES
    for conversion in conversions:
        for program in variant_of(conversion).programs:
            assert complaints(program, "bare") == ""


@pytest.mark.parametrize("device", DEVICES)
def test_every_helper_function(device):
    names = re.findall(r"\blc_(\w+)\$\{n\}\(", template("helpers").source)
    calls = " ".join(f"lc_{name}{lanes}(" for name in set(names) for lanes in ("", "2", "4"))
    assert "lc_half_products4(" in calls
    assert complaints(program_text([f"// {calls}\n"]), device) == ""


@pytest.mark.parametrize("body", ["*x = 0.1;", "double y = 1; *x = y;", "*x = 1LL;"])
def test_what_is_not_portable_is_caught(body):
    assert complaints("kernel void k(global float *x) { *x = 0.1f; }\n", "bare") == ""
    assert complaints(f"kernel void k(global float *x) {{ {body} }}\n", "bare")
