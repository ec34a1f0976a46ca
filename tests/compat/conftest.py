import tilecast.compat

tilecast.compat.install()
