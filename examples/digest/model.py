"""A stand-in for a model's API. It refuses an empty text, and is down whenever the text mentions an outage."""


class ProviderDown(Exception):
    category = "provider_unavailable"


class BadRequest(Exception):
    category = "provider_invalid_request"


def summarize(text: str) -> str:
    if not text.strip():
        raise BadRequest("the prompt is empty")
    if "outage" in text:
        raise ProviderDown("503 Service Unavailable")
    return f"{text.partition('.')[0]}."
