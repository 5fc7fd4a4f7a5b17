import hashlib
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from protonbs.experiments.datasets.images import download_cub


def test_download_verifies_checksum_and_is_cached(tmp_path, empty_cache, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "classes.txt").write_text("1 001.Bird")
    with tarfile.open(tmp_path / "birds.tgz", "w:gz") as archive:
        archive.add(tmp_path / "classes.txt", "CUB_200_2011/classes.txt")
    checksum = hashlib.md5((tmp_path / "birds.tgz").read_bytes()).hexdigest()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/birds.tgz"
        with pytest.raises(OSError, match="checksum"):
            download_cub(url, "0" * 32)
        assert not list(empty_cache.rglob("classes.txt"))
        directory = download_cub(url, checksum)
        server.shutdown()
    assert (directory / "classes.txt").read_text() == "1 001.Bird"
    assert download_cub(url, "unused checksum") == directory
