"""Image decoders, and the `Renderer` that turns their pixels into what an `Image` asks for."""
