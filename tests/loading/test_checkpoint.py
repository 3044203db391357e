import json

import pytest
import torch
from safetensors.torch import save_file

from antiphon.core.errors import ModelError
from antiphon.loading.checkpoint import Checkpoint

TENSORS = {
    "wide": torch.arange(6.0).view(2, 3),
    "narrow": torch.arange(5.0).bfloat16(),
    "half": torch.tensor(0.5).half(),
    "empty": torch.zeros(0, 4),
}


@pytest.mark.parametrize("padding", range(4))
def test_tensors_are_read_wherever_the_header_leaves_them(tmp_path, padding):
    path = tmp_path / "model.safetensors"
    save_file(TENSORS | {"steps": torch.tensor([1])}, path, {"format": "pt"})
    data = path.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.dumps(json.loads(data[8:end])).encode() + b" " * padding  # older writers did not align it
    path.write_bytes(len(header).to_bytes(8, "little") + header + data[end:])
    file = Checkpoint(path)
    for name, tensor in TENSORS.items():
        torch.testing.assert_close(file.take(name, *tensor.shape), tensor, atol=0, rtol=0)
    with pytest.raises(ModelError, match="unquantised"):
        file.take("steps", 1)


def test_changing_a_tensor_leaves_the_file_alone(tmp_path):
    save_file(TENSORS, path := tmp_path / "model.safetensors")
    path.chmod(0o444)
    Checkpoint(path).take("wide", 2, 3).zero_()
    assert torch.equal(Checkpoint(path).take("wide", 2, 3), TENSORS["wide"])
