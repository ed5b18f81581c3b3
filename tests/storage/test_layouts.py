"""Folders as well-known tools and datasets lay them out. Each loads, or says what to type."""

import gzip
import json
import os
import pickle
import zipfile

import numpy as np
import pytest
from checkpoints import packed
from corpora import llmc, megatron_index
from handmade import assert_same, cifar, cifar10_columns, cifar_pickle, idx, join, npy, npz, vecs
from image_shards import insightface, tar
from pictures import encode, random_pixels
from places import choices
from tfrecords import numbered, tfrecord

import fastload as fl

pytestmark = pytest.mark.filterwarnings("error::fastload.DataLossWarning")
JPEG = encode(random_pixels(4, 4, 3))
PARQUET = b"PAR1\x15\x04\x15" + bytes(40) + b"PAR1"
TOKENIZER = b"\n\x0e\n\x05<unk>\x15\0\0\0\0\x18\x02\n\x0c\n\x03<s>\x15\0\0\0\0\x18\x03"


def weights(**values):
    return packed({name: np.array([value], "f4") for name, value in values.items()})


def loaded_weights(source):
    return {name: array.item() for name, array in fl.load(source).items()}


def torch_saved(tmp_path):
    with zipfile.ZipFile(tmp_path / "saved", "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({"lr": 0.1}))
    return (tmp_path / "saved").read_bytes()


def test_trainer_checkpoint(place, tmp_path):
    pickled = ["training_args.bin", "optimizer.pt", "scheduler.pt", "rng_state_0.pth"]
    files = dict.fromkeys(pickled, torch_saved(tmp_path))
    files |= {"model.safetensors": weights(w=1), "tokenizer.model": TOKENIZER}
    files |= {"trainer_state.json": "{}", "chat_template.jinja": "{{ x }}", "modeling.py": "pass\n"}
    assert loaded_weights(place.make(files)) == {"w": 1}


def test_peft_adapter(disk, tmp_path):
    files = {"adapter_model.safetensors": weights(lora=1), "adapter_config.json": "{}"}
    files |= {"adapter_model.bin": torch_saved(tmp_path), "runs/a/events.out.tfevents.1": b""}
    assert loaded_weights(disk.make(files | {"banner.png": JPEG})) == {"lora": 1}


@pytest.mark.skipif(os.name != "posix", reason="needs links")
def test_hugging_face_cache(disk):
    shards = {f"model-0000{k}-of-00002.safetensors": name for k, name in [(1, "a"), (2, "b")]}
    files = {shard: weights(**{name: 1}) for shard, name in shards.items()}
    files["model.safetensors.index.json"] = json.dumps(
        {"weight_map": {v: k for k, v in shards.items()}}
    )
    files["tokenizer.model"] = TOKENIZER
    blobs = {f"blobs/{k:040x}": content for k, content in enumerate(files.values())}
    repository = disk.make(blobs | {"refs/main": "5c1e", "snapshots/5c1e/.gitattributes": ""})
    for name, blob in zip(files, blobs, strict=True):
        os.symlink(f"../../{blob}", f"{repository}/snapshots/5c1e/{name}")
    snapshot = choices(fl.load, choices(fl.load, repository)["snapshots"])["5c1e"]
    assert loaded_weights(snapshot) == {"a": 1, "b": 1}


def test_diffusers_pipeline(place):
    files = {"model_index.json": "{}", "text_encoder/model.safetensors": weights(text=1)}
    files["unet/diffusion_pytorch_model.safetensors"] = weights(w=32)
    files["unet/diffusion_pytorch_model.fp16.safetensors"] = weights(w=16)
    parts = choices(fl.load, place.make(files))
    assert loaded_weights(parts["text_encoder"]) == {"text": 1}
    variants = choices(fl.load, parts["unet"]).values()
    assert sorted(loaded_weights(each)["w"] for each in variants) == [16, 32]


def test_img2dataset(place):
    files = {}
    for k in range(2):
        files[f"0000{k}.tar"] = tar([(f"{k}.jpg", JPEG), (f"{k}.txt", b"caption %d" % k)])
        files |= {f"0000{k}.parquet": PARQUET, f"0000{k}_stats.json": '{"count": 1}'}
    got = fl.load(place.make(files), format="webdataset")
    assert got["txt"].tolist() == [b"caption 0", b"caption 1"]


def test_tensorflow_datasets(place):
    files = {f"cifar10-train.tfrecord-0000{k}-of-00002": tfrecord(numbered([k])) for k in (0, 1)}
    files["cifar10-test.tfrecord-00000-of-00001"] = tfrecord(numbered([9]))
    files |= {"dataset_info.json": "{}", "features.json": "{}", "label.labels.txt": "cat\n"}
    offered = choices(fl.load, place.make(files)).values()
    assert [fl.load(each, fields="id").tolist() for each in offered] == [[9], [0, 1]]


def test_nanogpt(disk):
    tokens = np.random.default_rng(0).integers(0, 50257, 5000).astype("<u2")
    files = {"train.bin": tokens.tobytes(), "val.bin": tokens[:500].tobytes()}
    folder = disk.make(files | {"meta.pkl": pickle.dumps({}), "prepare.py": "import os\n"})
    with pytest.raises(ValueError, match=r"format=Layout\('<u2'\)"):
        fl.load(folder)
    assert_same(fl.load(choices(fl.load, folder)["train.bin"], format=fl.Layout("<u2")), tokens)


def test_llm_c(disk):
    names = ["fineweb_val_000000.bin", "fineweb_train_000001.bin", "fineweb_train_000002.bin"]
    folder = disk.make({name: llmc(np.array([k], "<u2")) for k, name in enumerate(names)})
    assert [fl.load(each).tolist() for each in choices(fl.load, folder).values()] == [[1, 2], [0]]


def test_megatron_preprocessing(place):
    def corpus(stem, token):
        tokens = np.full(2, token, "<u2").tobytes()
        return {f"{stem}.bin": tokens, f"{stem}.idx": megatron_index([2], 2, 8)}

    folder = place.make(corpus("web_0_text_document", 0) | corpus("web_1_text_document", 1))
    assert fl.load(folder).tolist() == [[0, 0], [1, 1]]
    offered = choices(fl.load, place.make(corpus("books_text_document", 2))).values()
    assert [fl.load(each).tolist() for each in offered] == [[[2, 2]], [[0, 0], [1, 1]]]


@pytest.mark.parametrize(("write", "suffix"), [(cifar, ".bin"), (cifar_pickle, "")])
def test_cifar(disk, write, suffix):
    parts = [cifar10_columns(3, seed) for seed in range(3)]
    names = ["data_batch_1", "data_batch_2", "test_batch"]
    files = {name + suffix: write(part) for name, part in zip(names, parts, strict=True)}
    meta = {"batches.meta.txt": "cat\n"} if suffix else {"batches.meta": pickle.dumps({"n": 1}, 2)}
    train, test = choices(fl.load, disk.make(files | meta | {"readme.html": "<html>"})).values()
    assert_same(fl.load(train), join(parts[:2]))
    assert_same(fl.load(test), parts[2])


def test_mnist_as_torchvision_keeps_it(disk):
    files = {}
    for split, count in ("train", 3), ("t10k", 2):
        files[f"{split}-images-idx3-ubyte"] = idx(np.zeros((count, 28, 28), "u1"))
        files[f"{split}-labels-idx1-ubyte"] = idx(np.ones(count, "u1"))
    files |= {f"{name}.gz": gzip.compress(content) for name, content in files.items()}
    offered = choices(fl.load, disk.make(files))
    assert offered.keys() == files.keys()
    pair = {"x": offered["train-images-idx3-ubyte"], "y": offered["train-labels-idx1-ubyte.gz"]}
    assert len(fl.open(pair)) == 3


def test_sift(disk):
    sizes = {"sift_base.fvecs": 5, "sift_groundtruth.ivecs": 2, "sift_query.fvecs": 2}
    files = {name: vecs(np.ones((n, 4), f"{name[-5]}4")) for name, n in sizes.items()}
    offered = choices(fl.load, folder := disk.make(files))
    assert {name: len(fl.load(each)) for name, each in offered.items()} == sizes
    assert fl.load(folder, format="ivecs").dtype == "i4"


def test_spark_partitions(place):
    job = "c1a2b3c4-d5e6-4f70-8192-a3b4c5d6e7f8"
    files = {"_SUCCESS": "", "_temporary/0/part-00000": "half"}
    for k in range(4):
        name = f"part-0000{k}-{job}-c000.tfrecord"
        files[f"day={k // 2}/{name}"] = tfrecord(numbered([k]))
        files[f"day={k // 2}/.{name}.crc"] = "crc"
    folder = place.make(files)
    assert fl.load(choices(fl.load, folder)["day=1"], fields="id").tolist() == [2, 3]
    with pytest.raises(IsADirectoryError, match=r"\*\*"):
        fl.load(folder)
    assert fl.load(f"{folder}/**/*", fields="id").tolist() == [0, 1, 2, 3]


def test_kaggle_competition(disk):
    files = {f"{split}_images/{k}.jpg": JPEG for split in ("train", "test") for k in (1, 2)}
    folder = disk.make(files | {"train.csv": "id,label\n", "sample_submission.csv": "id,label\n"})
    with pytest.raises(fl.FormatError, match="no class folder"):
        fl.open(choices(fl.open, folder)["train_images"])


def test_download_beside_what_was_unpacked_from_it(disk):
    with zipfile.ZipFile(disk.root / "z", "w") as archive:
        archive.writestr("cat/1.jpg", JPEG)
    files = {"archive.zip": (disk.root / "z").read_bytes(), "cat/1.jpg": JPEG, "dog/1.jpg": JPEG}
    assert fl.open(disk.make(files)).classes == ["cat", "dog"]


def test_insightface(disk):
    files = {"train.rec": insightface([JPEG] * 2, "0ip"), "property": "2,112,112", "train.lst": ""}
    files |= {name: pickle.dumps(([JPEG], [True]), 4) for name in ("lfw.bin", "agedb_30.bin")}
    assert fl.load(disk.make(files), fields="image").tolist() == [JPEG] * 2


def test_places(disk):
    names = [f"{split}/{name}/1.jpg" for split in ("train", "val") for name in ("alley", "bar")]
    folder = disk.make(dict.fromkeys(names, JPEG) | {"train.txt": "", "val.txt": ""})
    assert fl.open(choices(fl.open, folder)["val"]).classes == ["alley", "bar"]


def test_places_as_first_published_is_not_labelled_by_initials(disk):
    names = ["a/abbey/1.jpg", "a/alley/1.jpg", "b/bar/1.jpg", "b/bakery/shop/1.jpg"]
    folder = disk.make(dict.fromkeys(names, JPEG), "data_256")
    with pytest.raises(fl.FormatError, match=r"initials.*classes="):
        fl.open(folder)


def test_tiny_imagenet_training_folder(disk):
    files = {f"n0{k}/images/n0{k}_0.JPEG": JPEG for k in (1, 2)} | {"n01/n01_boxes.txt": ""}
    assert fl.load(disk.make(files, "train"), fields="label").tolist() == [0, 1]


def test_embeddings_beside_their_ids(disk):
    files = {f"{kind}_{k}.npy": npy([k]) for kind in ("emb", "ids") for k in (0, 1)}
    offered = choices(fl.load, disk.make(files | {"stats.npz": npz({"mean": npy([1])})}))
    got = fl.load({"emb": offered["emb_*.npy"], "id": offered["ids_*.npy"]})
    assert got["emb"].tolist() == got["id"].tolist() == [0, 1]


def test_bare_tokens_beside_their_statistics(place):
    tokens = np.random.default_rng(0).integers(0, 50257, 5000).astype("<u2")
    offered = choices(fl.load, place.make({"train.bin": tokens.tobytes(), "counts.npy": npy([7])}))
    assert_same(fl.load(offered["train.bin"], format=fl.Layout("<u2")), tokens)
    assert fl.load(offered["counts.npy"]).tolist() == [7]


def test_class_folders_beside_their_mean(disk):
    folder = disk.make({"cat/1.jpg": JPEG, "dog/deep/1.jpg": JPEG, "mean.npy": npy([7])})
    assert choices(fl.open, folder).keys() == {"mean.npy", "cat", "dog"}
    with pytest.raises(ValueError, match='format="imagefolder"'):
        fl.open(folder)
    assert fl.open(folder, format="imagefolder").classes == ["cat", "dog"]
    assert fl.load(folder, format="npy").tolist() == [7]


def test_splits_beside_their_mean(place):
    files = {f"{split}/0.tfrecord": tfrecord(numbered([1])) for split in ("train", "val")}
    offered = choices(fl.load, place.make(files | {"mean.npy": npy([7])}))
    assert offered.keys() == {"mean.npy", "train", "val"}


def test_one_split_beside_its_mean(place):
    offered = choices(fl.load, place.make({"train/0.npy": npy([1]), "mean.npy": npy([7])}))
    assert fl.load(offered["train"]).tolist() == [1]


def test_tokens_that_look_like_text_beside_their_statistics(disk):
    offered = choices(fl.load, disk.make({"train.bin": "to be " * 99, "counts.npy": npy([7])}))
    assert offered.keys() == {"train.bin", "counts.npy"}


def test_pictures_beside_their_labels(disk):
    offered = choices(fl.load, disk.make({"1.jpg": JPEG, "2.jpg": JPEG, "y.npy": npy([0, 1])}))
    assert fl.load(offered["*.jpg"], format="files").tolist() == [JPEG] * 2


def test_shards_beside_what_made_them(place):
    files = {"0.npy": npy([7]), "prepare.py": "import os\n", "meta.pkl": pickle.dumps({"n": 1})}
    files |= {"tokenizer.model": TOKENIZER, "plot.png": JPEG, "logs/a.log": "ok", "src/a.py": "1"}
    assert fl.load(place.make(files)).tolist() == [7]
