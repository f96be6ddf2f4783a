import contextvars
import decimal
import os

os.environ["SET_ON_IMPORT"] = "kept"
setting = contextvars.ContextVar("setting")
setting.set("kept")
decimal.getcontext().rounding = decimal.ROUND_UP
