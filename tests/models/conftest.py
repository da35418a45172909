import pytest


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Put a repository into the hub client's cache, where it finds it offline."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))

    def repository(name):
        root = tmp_path / f"models--{name.replace('/', '--')}"
        (root / "snapshots" / ("0" * 40)).mkdir(parents=True)
        (root / "refs").mkdir()
        (root / "refs" / "main").write_text("0" * 40)
        return root / "snapshots" / ("0" * 40)

    return repository
