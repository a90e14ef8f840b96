"""`cutaway serve`: the guards behind OpenAI's moderation API, and in front of a chat server."""
