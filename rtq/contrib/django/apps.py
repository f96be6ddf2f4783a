"""What Django loads for "rtq.contrib.django" in INSTALLED_APPS."""

from django.apps import AppConfig


class RtqConfig(AppConfig):
    name = "rtq.contrib.django"
    label = "rtq"
    verbose_name = "rtq"
