"""What a user can do about a request that a server refused."""

_TRANSIENT_STATUSES = (408, 409, 429)
_BY_STATUS = {
    401: "set the right key, in OPENAI_API_KEY or the variable that --api-key-var names",
    402: "add credit to the account",
    403: "use a key that may call this --model, in OPENAI_API_KEY or the variable that --api-key-var names",
    404: "check --model, and that --base-url ends as the server expects, usually in /v1",
    405: "check that --base-url ends as the server expects, usually in /v1",
}
_BY_WORDS = {
    ("context", "too long"): "lower --max-tokens, or serve the model with a longer context",
    ("max_tokens", "max_completion_tokens"): "change --max-tokens to a limit that the model takes",
    ("temperature",): "leave out --temperature, or change it",
    ("response_format", "schema"): "leave out --json-schema",
    ("tool choice", "tool_choice", "support tool", "tools param"): (
        "serve a model that can call tools, with the server's tool-call parser turned on"
    ),
    ("system",): "leave out --system-prompt",
}


def remedy_for(status: int, message: str) -> str | None:
    """What to change; None where the same request may work later."""
    words = message.lower()
    if "insufficient_quota" in words:
        return _BY_STATUS[402]
    if status in _TRANSIENT_STATUSES or status >= 500:
        return None
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    # OpenAI points into a refused schema with the word "context".
    if "invalid schema" in words:
        return _BY_WORDS["response_format", "schema"]
    matches = (remedy for signs, remedy in _BY_WORDS.items() if any(sign in words for sign in signs))
    return next(matches, "change what the server objects to, in --model, --base-url or --extra-body")


def remedy_in(body: object) -> str | None:
    """As `remedy_for`, where a gateway answers 200 and puts the true status in the body's `error`."""
    match body:
        case {"error": {"code": int(status)} as error} if status >= 400:
            return remedy_for(status, str(error))
    return None
