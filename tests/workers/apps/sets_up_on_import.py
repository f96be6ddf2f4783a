import os

os.environ["SET_ON_IMPORT"] = "kept"
