"""TorchScript's compilers. The newest torch has them only under private names, but its users still have the files."""

from torch.jit._freeze import freeze
from torch.jit._script import script
from torch.jit._trace import trace

__all__ = ["freeze", "script", "trace"]
