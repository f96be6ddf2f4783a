import os

import rtq
from rtq.contrib.django import install

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "project.settings")
app = rtq.App()
install(app)
