"""A Django project in one file, which takes the arguments of `manage.py`."""

from django.conf import settings
from django.core.management import execute_from_command_line
from django.http import HttpResponse
from django.urls import re_path

from tests.workers.apps.common import OPTIONS, answer, limits

settings.configure(
    ALLOWED_HOSTS=["*"],
    MIDDLEWARE=["tidegate.django.RateLimitMiddleware"],
    ROOT_URLCONF=__name__,
    TIDEGATE={"limits": limits(), **OPTIONS},
)
urlpatterns = [re_path("", lambda request: HttpResponse(answer(request.path)))]
execute_from_command_line()
