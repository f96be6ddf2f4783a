"""pydantic-ai's real models over the real SDKs, which the environment points at the mock."""

import functools
import os

from anthropic import AsyncAnthropic
from openai import AsyncOpenAI
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from tests.agents.provider import MODELS


@functools.cache
def model_of(sdk, name=None):
    """Making a client is slow, since it loads certificates."""
    options = {"base_url": os.environ[f"{sdk.upper()}_BASE_URL"], "max_retries": 0, "timeout": 100}
    if sdk == "openai":
        provider = OpenAIProvider(openai_client=AsyncOpenAI(**options))
        return OpenAIChatModel(name or MODELS[sdk], provider=provider)
    provider = AnthropicProvider(anthropic_client=AsyncAnthropic(**options))
    return AnthropicModel(name or MODELS[sdk], provider=provider)
