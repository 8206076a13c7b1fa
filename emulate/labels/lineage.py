# Moved: run /tmp/team/new_paths.py on your files. This stub is deleted at the end.
from emulate.labels.training.fitting import *  # noqa: F403
