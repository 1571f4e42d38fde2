"""The one place that talks to the model hub."""

import os
from pathlib import Path

from clew.errors import ModelUnavailable
from clew.models.card import FILES, WEIGHTS, check_files, or_unsupported, read_card
from clew.models.unavailable import or_unavailable

TIMEOUT = 10  # seconds, for the first word from the hub


def download(name: str, folder: Path) -> Path:
    """Fetch a checkpoint into the folder, and not into the hub's cache, where it would stay at full size."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # read on import
    from huggingface_hub import hf_hub_download, model_info
    from huggingface_hub.errors import HfHubHTTPError

    with or_unavailable(f"cannot download {name}", "run `clew sync` when online, or give a folder"):
        try:
            model = model_info(name, timeout=TIMEOUT)
        except HfHubHTTPError as error:
            if error.response.status_code not in (401, 403, 404):
                raise
            raise ModelUnavailable(f"{name} is no folder, and no open model on the hub; check the name") from error
        offered = {file.rfilename for file in model.siblings or ()}
        check_files(offered, name)
        for file in sorted(offered.intersection(FILES) - {WEIGHTS}):
            hf_hub_download(name, file, revision=model.sha, local_dir=folder)
        with or_unsupported(name):
            read_card(folder, name)  # to refuse before the long download, not after
        hf_hub_download(name, WEIGHTS, revision=model.sha, local_dir=folder)
    return folder
