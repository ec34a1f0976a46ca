"""What `install` was told. Read it as `settings.options` when it is needed: it may be replaced."""

from tilecast.runtime.options import Options

options = Options()
