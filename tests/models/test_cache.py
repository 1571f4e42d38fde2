from concurrent.futures import ThreadPoolExecutor

import pytest
from models.tiny_bert import write_bert

from clew.errors import ModelUnavailable
from clew.models.encoders import load_encoder
from clew.store.settings import DEFAULT_ENCODER

HEAVY = "sorted({'onnxruntime', 'huggingface_hub', 'tokenizers', 'httpx2'} & set(sys.modules))"


@pytest.fixture
def folder(tmp_path):
    return write_bert(tmp_path / "tiny")


@pytest.mark.fault("telemetry")
def test_only_what_is_needed_is_imported_and_telemetry_is_off(folder, python):
    load_encoder(folder, download=False)
    load = f"load_encoder({folder!r}, download=True).query('cat')"
    printed = python(f"print({HEAVY}); {load}; print({HEAVY}, os.environ['ORT_DISABLE_TELEMETRY'])")
    assert printed == "[]\n['onnxruntime', 'tokenizers'] 1"


def test_a_model_that_is_not_here_says_how_to_get_it(models):
    with pytest.raises(ModelUnavailable, match="not downloaded yet; run `clew sync`"):
        load_encoder(DEFAULT_ENCODER, download=False)
    assert not models.exists()


@pytest.mark.parametrize("spec", ["", "./nowhere", "a/b/c", "two\nlines", "nul\0", "x" * 5000 + "/"])
def test_a_spec_that_names_nothing_gets_one_line(spec):
    with pytest.raises(ModelUnavailable, match=r"\A.*; .*\Z"):
        load_encoder(spec, download=False)


def test_loaders_at_the_same_time_convert_once(folder, models):
    def load(_):
        load_encoder(folder, download=False)
        return [path.stat().st_mtime_ns for path in models.rglob("graph.onnx")]

    with ThreadPoolExecutor(4) as threads:
        first, *others = threads.map(load, range(4))
    assert len(first) == 1
    assert others == [first] * 3


def test_the_name_follows_the_weights_and_not_their_place(tmp_path, folder, models):
    before = load_encoder(folder, download=False)
    write_bert(tmp_path / "tiny", seed=1)
    after = load_encoder(folder, download=False)
    assert before.name != after.name
    assert (before.query("cat") != after.query("cat")).any()
    assert len(list(models.rglob("graph.onnx"))) == 1
    assert load_encoder(write_bert(tmp_path / "elsewhere" / "tiny"), download=False).name == before.name


@pytest.mark.parametrize("file", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_broken_checkpoint_is_reported_and_leaves_nothing(tmp_path, folder, models, file):
    (tmp_path / "tiny" / file).write_text("{")
    with pytest.raises(ModelUnavailable, match="not supported"):
        load_encoder(folder, download=False)
    (tmp_path / "tiny" / file).unlink()
    with pytest.raises(ModelUnavailable, match=f"has no {file}"):
        load_encoder(folder, download=False)
    assert {path.suffix for path in models.rglob("*") if path.is_file()} <= {".lock"}


@pytest.mark.parametrize("file", ["graph.onnx", "weights", "tokenizer.json", "card.json"])
def test_a_damaged_conversion_says_what_to_delete(folder, models, file, capfd):
    load_encoder(folder, download=False)
    (path,) = models.rglob(file)
    path.write_bytes(path.read_bytes()[:20])
    with pytest.raises(ModelUnavailable) as raised:
        load_encoder(folder, download=False)
    assert f"delete {path.parent} and" in str(raised.value)
    assert capfd.readouterr() == ("", "")


def test_a_cache_that_cannot_be_written_names_the_setting(folder, models):
    models.write_text("a file")
    with pytest.raises(ModelUnavailable, match="CLEW_MODELS"):
        load_encoder(folder, download=False)


def test_neither_the_working_directory_nor_a_linked_cache_gets_in_the_way(tmp_path, folder, models, monkeypatch):
    (tmp_path / "weights").mkdir()
    models.symlink_to(tmp_path / "weights")
    monkeypatch.chdir(tmp_path)
    assert load_encoder("tiny", download=False).query("cat").any()
