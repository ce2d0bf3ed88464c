"""What the launcher was asked for. A script makes its Estimator itself, so this cannot be passed to it."""

from bertune.pipeline.progress import Progress
from bertune.runs.tool_settings import Tf1Settings

settings = Tf1Settings()
progress = Progress()
