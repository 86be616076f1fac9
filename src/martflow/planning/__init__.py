"""Internal. What a request asks for, what runs next, whether deadlines will be met, and how each node ended."""
