"""Against a server of our own, on loopback."""

import gzip
import hashlib
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from torchvision.datasets import MNIST

import fake_data
from ovnni.core.errors import OvnniError
from ovnni.data.formats import mnist
from ovnni.data.formats.download import Download, obtain
from running import train


@pytest.fixture
def server(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            content = self.server.files[self.path.rpartition("/")[2]]
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(self.server.spoil(content))

    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        running.files, running.spoil = {}, lambda content: content
        monkeypatch.setenv("OVNNI_MIRROR", f"http://127.0.0.1:{running.server_port}")
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


def md5(content):
    return hashlib.md5(content).hexdigest()


def test_mnist_is_downloaded_once_with_a_progress_bar(server, tmp_path, monkeypatch, capsys):
    server.files = {f"{k}.gz": gzip.compress(v) for k, v in fake_data.idx_files("x").items()}
    monkeypatch.setattr(MNIST, "resources", [(k, md5(v)) for k, v in server.files.items()])
    assert len(mnist.load(tmp_path, "cache").train) == 200
    assert "100%" in capsys.readouterr().err
    server.files = {}
    assert len(mnist.load(tmp_path, "cache").test) == 60


@pytest.mark.parametrize(
    ("spoil", "cause"), [(lambda c: c[:50], "Error"), (lambda c: c[::-1], "checksum")]
)
def test_a_cut_or_changed_download_is_never_taken_for_a_whole_one(
    spoil, cause, server, tmp_path, monkeypatch
):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("set/a.txt", "content")
    server.files, server.spoil = {"set.zip": packed.getvalue()}, spoil
    monkeypatch.delenv("OVNNI_MIRROR")
    wanted = [Download(f"http://127.0.0.1:{server.server_port}/set.zip", md5(packed.getvalue()))]
    with pytest.raises(OvnniError, match=cause):
        obtain(tmp_path / "set", wanted, inner="set")
    assert not list(tmp_path.glob("set*"))

    (tmp_path / "set.zip").write_bytes(packed.getvalue())  # Where the message says to put it.
    assert (obtain(tmp_path / "set", wanted, inner="set") / "a.txt").read_text() == "content"


def test_without_a_network_the_run_says_what_to_put_where(tmp_path):
    text = train(tmp_path, "+experiment=mnist_sine", fails=True).text
    assert f"Put these files in {tmp_path / 'data/MNIST'}" in text
    assert "t10k-labels-idx1-ubyte.gz" in text
