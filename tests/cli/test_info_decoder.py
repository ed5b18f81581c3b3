"""`fastload info` names the JPEG decoder for files that may need it."""

import json

import fastload as fl
from fastload._cli import main
from fastload._stages.image import libraries


def test_info_names_the_decoder_that_is_in_use(tmp_path, capsys, monkeypatch):
    fl.save(images := str(tmp_path / "a.tar"), {"jpg": [b"x"]})
    fl.save(texts := str(tmp_path / "b.tar"), {"txt": [b"x"]})
    for library, words in [(object(), "libjpeg-turbo"), (None, "Pillow")]:
        monkeypatch.setattr(libraries, "jpeg_library", lambda library=library: library)
        assert main(["info", images]) == 0
        assert f"JPEG decoder: {words}" in capsys.readouterr().out
    assert main(["info", images, texts, "--json"]) == 0
    assert ["jpeg_decoder" in each for each in json.loads(capsys.readouterr().out)] == [True, False]
