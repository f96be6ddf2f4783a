from django.db import transaction
from django.http import JsonResponse
from django.shortcuts import get_object_or_404
from django.urls import path
from django.views.decorators.http import require_POST

from rtq.contrib.django import enqueue_on_commit
from shop.models import Order
from shop.tasks import write_receipt


@require_POST
def place_order(request):
    with transaction.atomic():
        order = Order.objects.create(item=request.POST["item"])
        enqueue_on_commit(write_receipt, order.id)
    return JsonResponse({"id": order.id}, status=201)


def show_order(request, id):
    order = get_object_or_404(Order, id=id)
    return JsonResponse({"item": order.item, "receipt": order.receipt})


urlpatterns = [path("orders", place_order), path("orders/<int:id>", show_order)]
