import pytest

from ddp_repros.instack import old_torch


def store_taking(*keywords):
    class Store:
        def __init__(self):
            pass

    Store.__init__.__doc__ = f"__init__(self, {', '.join(keywords)})"
    return Store


@pytest.mark.parametrize(
    ("version", "keywords", "expected"),
    [
        ("2.0.1+cu117", [], None),
        ("2.1.2", ["master_listen_fd"], {}),
        ("2.4.1+cu121", ["master_listen_fd", "use_libuv"], {"use_libuv": False}),
        ("2.7.1", ["master_listen_fd", "use_libuv"], {"use_libuv": False}),
        ("2.8.0a0+5228986c39.nv25.05", ["master_listen_fd", "use_libuv"], {"use_libuv": False}),
        ("2.8.0", ["master_listen_fd", "use_libuv"], {}),
        ("2.10.0", ["master_listen_fd", "use_libuv"], {}),
    ],
)
def test_a_store_gets_a_server_that_takes_a_socket(version, keywords, expected):
    assert old_torch.options_to_serve_a_socket(version, store_taking(*keywords)) == expected
