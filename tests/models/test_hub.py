import hashlib

import pytest
from models.tiny_bert import write_bert

COMMIT = "a" * 40
DOWNLOAD = "print(load_encoder('maker/tiny', download=True).query('cat').shape)"


@pytest.fixture
def hub(tmp_path, serve):
    """A stand-in for the hub, with one model."""
    folder = tmp_path / "published"
    write_bert(folder, files={"pytorch_model.bin": "not wanted"})

    def answer(request):
        hub.asked.append(path := request.path.partition("?")[0])
        if path == "/api/models/maker/tiny":
            files = [{"rfilename": file.name} for file in folder.iterdir()]
            return 200, {"id": "maker/tiny", "sha": COMMIT, "siblings": files}, {}
        if not path.startswith(f"/maker/tiny/resolve/{COMMIT}/"):
            return 404, {}, {}
        content = (folder / path.rpartition("/")[2]).read_bytes()
        return 200, content, {"ETag": hashlib.sha256(content).hexdigest(), "X-Repo-Commit": COMMIT}

    hub = answer
    hub.asked, hub.folder, hub.url = [], folder, serve(answer)
    return hub


def test_a_model_is_downloaded_once_and_only_its_conversion_is_kept(hub, python, tmp_path, models):
    assert python(DOWNLOAD, hub.url) == "(32,)"
    assert not any("pytorch_model" in path for path in hub.asked)
    assert not list(models.rglob("*.safetensors"))
    assert sum(path.stat().st_size for path in (tmp_path / "hub-home").rglob("*") if path.is_file()) < 10_000
    hub.asked.clear()
    assert python(DOWNLOAD, hub.url) == "(32,)"
    assert not hub.asked


def test_an_unknown_model_is_told_apart_from_no_network(hub, python):
    assert python("load_reranker('maker/other', download=True)", hub.url).endswith("check the name")
    assert python(DOWNLOAD).endswith("run `clew sync` when online, or give a folder")


def test_nothing_is_fetched_of_a_model_without_safetensors(hub, python):
    (hub.folder / "model.safetensors").unlink()
    assert "has no model.safetensors" in python(DOWNLOAD, hub.url)
    assert not any("resolve" in path for path in hub.asked)


def test_an_unsupported_model_is_refused_before_its_weights_are_fetched(hub, python):
    write_bert(hub.folder, model_type="mpnet")
    assert "maker/tiny is not supported" in python(DOWNLOAD, hub.url)
    assert not any("safetensors" in path for path in hub.asked)
