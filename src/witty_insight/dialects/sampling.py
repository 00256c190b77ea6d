"""A request's sampling settings, under OpenAI's names. The formats differ only in names and nesting."""

from witty_insight.model.json_text import Json, as_dict

_HOMES = ("generationConfig", "generation_config", "inferenceConfig", "options", "parameters", "response")
_SPELLINGS = {
    "temperature": (),
    "top_p": ("topP", "p"),
    "top_k": ("topK", "k"),
    "min_p": (),
    "max_tokens": (
        "max_completion_tokens",
        "max_output_tokens",
        "maxOutputTokens",
        "maxTokens",
        "num_predict",
    ),
    "stop": ("stop_sequences", "stopSequences"),
    "seed": (),
    "n": ("candidateCount", "candidate_count"),
    "frequency_penalty": ("frequencyPenalty",),
    "presence_penalty": ("presencePenalty",),
    "repetition_penalty": ("repeat_penalty",),
}
_NAMES = {spelling: name for name, others in _SPELLINGS.items() for spelling in (name, *others)}


def sampling_of(fields: Json) -> Json:
    # Gemini's Code Assist wraps the whole request.
    request = as_dict(fields.get("request")) or fields
    given = (
        item for home in (request, *(as_dict(request.get(name)) for name in _HOMES)) for item in home.items()
    )
    found = {_NAMES[name]: value for name, value in given if name in _NAMES and _is_setting(value)}
    return {name: found[name] for name in _SPELLINGS if name in found}


def _is_setting(value: object) -> bool:
    if isinstance(value, list):
        return bool(value) and all(isinstance(item, str) for item in value)
    return isinstance(value, int | float | str)
