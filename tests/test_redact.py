"""Nothing that names a person, a machine or a secret reaches a record or a citation."""

import getpass
import socket
import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ddp_repros.results.redact import excerpt, redact

seeded = settings(derandomize=True, max_examples=150, database=None, deadline=None)
# Each planted word holds this, which no template does.
MARK = "zq"
words = st.text(string.ascii_lowercase + string.digits, max_size=6).map(lambda rest: MARK + rest)
folder_names = st.lists(
    words.flatmap(lambda w: st.sampled_from([w, w.title(), f"{w}é", f"({w})"])), min_size=1, max_size=3
)
folders = st.lists(folder_names.map(" ".join), min_size=1, max_size=4).map(lambda names: "/" + "/".join(names))
hosts = st.builds("{}.{}.{}".format, words, words, st.sampled_from(["com", "internal", "example", "edu"]))
addresses = st.ip_addresses(network="192.0.2.0/24") | st.ip_addresses(network="2001:db8::/32")
keys = st.text(string.ascii_letters + string.digits, min_size=30, max_size=60).map(lambda rest: f"{MARK}7{rest}")


def planted(*templates):
    return st.sampled_from(templates)


@seeded
@given(
    folders,
    planted(
        'File "{}/train.py", line 3',
        "ImportError: {}/lib/python3.11/site-packages/torch/lib/libtorch.so: undefined symbol",
        "g++ -I{}/include -o a.so",
        "cwd={}/x (missing)",
        "No such file: '{}/a b.pt'",
        "[{}/pair.cc:152] write failed",
        "LD_LIBRARY_PATH=/usr/lib:{}/lib",
    ),
)
def test_no_folder_survives(folder, template):
    assert MARK not in redact(template.format(folder)).lower()


@seeded
@given(
    hosts | words,
    planted(
        "MASTER_ADDR={}",
        "peer [{}]:29500",
        "while trying to connect to ({}, 29500).",
        "  host      : {}",
        "{}:1234:1250 [0] NCCL WARN Connect failed",
        "srun: error: {}: task 3: Killed",
        "https://me:pw@{}/simple",
    ),
)
def test_no_host_survives(host, template):
    assert MARK not in redact(template.format(host))


@seeded
@given(hosts, planted("cannot reach {}.", "write to someone@{}", "rdzv_endpoint={}:29400"))
def test_no_domain_survives_wherever_it_stands(host, template):
    assert MARK not in redact(template.format(host))


@seeded
@given(
    addresses, planted("connect to ({}, 29500)", "MASTER_ADDR={}", "peer [{}]:1234", "via {} failed.", "to {}<4000>")
)
def test_no_address_survives(address, template):
    assert redact(template.format(address)) == template.format("<ip>")


@seeded
@given(
    keys,
    planted("hf_", "ghp_", "gho_", "github_pat_", "sk-", "sk-proj-", "Bearer ", "WANDB_API_KEY=", "token: '"),
    planted("{}", "401 for {}, try again", "headers={{'Authorization': '{}'}}"),
)
def test_no_token_survives(key, prefix, template):
    assert MARK not in redact(template.format(prefix + key))


@pytest.mark.parametrize(
    "text",
    [
        "nvidia-cublas==12.1.3.1 [conda] nvidia-cudnn-cu12    9.1.0.70  libcudnn.so.8.9.2.26",
        "c10d::Work at 12:30:45 took x[1000::2] from self.net.io on [127.0.0.1]:2950, [rank0]:12",
        'File "torch/nn/modules/linear.py", line 3: got=1/2, see https://pytorch.org/docs/stable/notes',
        "pad_token=[PAD] max_new_tokens=128",
    ],
)
def test_what_names_nobody_stays(text):
    assert redact(text) == text


def test_this_machines_own_names_go_wherever_they_stand(monkeypatch, tmp_path):
    monkeypatch.setattr(getpass, "getuser", lambda: "user42")
    monkeypatch.setattr(socket, "gethostname", lambda: "node7.corp.example")
    monkeypatch.setenv("DDP_REPROS_CACHE", "/data/it's a very long name: really/cache")
    text = "node7 made torchinductor_user42 in /data/it's a very long name: really/cache/a.so"
    assert excerpt(text) == "<host> made torchinductor_<user> in .../a.so"


def test_a_user_called_user_garbles_nothing(monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: "user")
    assert redact("from user code") == "from user code"
