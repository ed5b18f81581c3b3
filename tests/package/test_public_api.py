"""The public names and signatures. Add to these lists freely; changing a line breaks users."""

import importlib
import inspect

import pytest

import fastload as fl

PINNED = {
    "fastload": """
Batches(ds, batch_size, *, shuffle=False, seed=0, drop_last=None, pad_last=False, rank=None,
    world_size=None, transform=None, prefetch=2, by_length=None, max_tokens=None)
Batches.__iter__()
Batches.__len__()
Batches.epoch
Batches.load_state_dict(state)
Batches.set_epoch(epoch)
Batches.state_dict()
Boxes(like, *, format='xyxy')
CheckError(index, value, message='') extends AssertionError
Convert(dtype, *, divide=1, mean=0, std=1, axis=0)
DataLossWarning extends UserWarning
Dataset
Dataset.__enter__()
Dataset.__getitem__(key)
Dataset.__iter__()
Dataset.__len__()
Dataset.batches(batch_size, *, shuffle=False, seed=0, drop_last=None, pad_last=False, rank=None,
    world_size=None, transform=None, prefetch=2, by_length=None, max_tokens=None)
Dataset.classes
Dataset.close()
Dataset.convert(convert)
Dataset.format
Dataset.lengths(field=None)
Dataset.map(function, *, batched=False, ragged=())
Dataset.numbered(name='row')
Dataset.pack(size, step=None, *, whole=False, fill=0, overflow='raise')
Dataset.rename(names)
Dataset.schema
Dataset.select(rows)
Dataset.select_fields(fields)
Dataset.shuffled(seed=0)
Dataset.split(sizes)
Dataset.take(indices, *, out=None)
Dataset.windows(size, step=None)
Example(features=None, *, lists=None)
Feature(dtype, shape=(), *, default=None, raw=False)
FormatError(problem, path=None, record=None, offset=None) extends ValueError
Image(size=None, *, crop='center', resize=None, pad=0, scale=(0.08, 1.0),
    ratio=(0.75, 1.3333333333333333), flip=False, interpolation='bilinear', upright=True,
    views=None, ops=(), mode='RGB', channels_last=None, convert=None)
Image.interpolation
Image.ops
Image.upright
Image.views
Layout(fields, *, header=0, count=None, align=False)
LimitError(problem, path=None, record=None, offset=None) extends FormatError
Mask(like=None, *, fill=0, convert=None)
Pad(value=0, *, size=None, multiple=1, side='right', truncate=False, mask=None, convert=None)
Ragged(values, offsets)
Ragged.__getitem__(key)
Ragged.__iter__()
Ragged.__len__()
Ragged.lengths
Ragged.offsets
Ragged.padded(fill=0, length=None)
Ragged.to_arrow()
Ragged.tolist()
Ragged.values
Report(records, problems)
Report.ok
Strings(values, offsets)
Strings.__getitem__(key)
Strings.__iter__()
Strings.__len__()
Strings.lengths
Strings.offsets
Strings.padded(fill=0, length=None)
Strings.to_arrow()
Strings.tolist()
Strings.values
Text(values, offsets)
Text.__getitem__(key)
Text.__iter__()
Text.__len__()
Text.lengths
Text.offsets
Text.padded(fill=0, length=None)
Text.to_arrow()
Text.tolist()
Text.values
assert_all(array, error_msg='')
concat(datasets)
module datasets
module files
fill_uniform(out, low, high, *, seed=0)
load(source, *, format=None, fields=None, rows=None, convert=None, bounds=None, out=None,
    compression='auto', on_error='raise', max_bytes=None, threads=None, progress=False,
    storage_options=None, stack=False, classes=None, fill=None)
mix(datasets, weights, *, length=None, shuffle=True, seed=0)
open(source, *, format=None, fields=None, convert=None, bounds=None, compression='auto',
    on_error='raise', mmap=None, cache_dir=None, threads=None, storage_options=None, stack=False,
    classes=None, fill=None)
module ops
save(path, data, *, format=None, compression='auto')
module tf_string
verify(source, *, format=None, images=False, storage_options=None)
""",
    "fastload.datasets": """
CIFAR10(root, train=True)
CIFAR10.__getitem__(index)
CIFAR10.__len__()
CIFAR100(root, train=True)
CIFAR100.__getitem__(index)
CIFAR100.__len__()
MNIST(root, train=True)
MNIST.__getitem__(index)
MNIST.__len__()
""",
    "fastload.files": """
FORMATS
cache_info(cache_dir=None)
check(file, *, format=None, progress=None, images=False, storage_options=None)
clear_cache(cache_dir=None)
convert(source, path, *, format=None, to=None, fields=None, on_error='raise', progress=None,
    storage_options=None, fill=None)
describe(file, *, format=None, exact=False, storage_options=None)
find(pattern, *, format=None, on_error='raise', storage_options=None)
head(file, count, *, format=None, fields=None, storage_options=None, fill=None)
jpeg_decoder()
""",
    "fastload.ops": """
Blur(sigma=(0.1, 2.0), p=1)
Blur.warps
ColorJitter(brightness=0, contrast=0, saturation=0, hue=0, p=1)
ColorJitter.warps
Erase(p=0.5, scale=(0.02, 0.33), ratio=(0.3, 3.3))
Erase.warps
Grayscale(p=0.1)
Grayscale.warps
RandAugment(num_ops=2, magnitude=9)
RandAugment.warps
Solarize(threshold, p=0.5)
Solarize.warps
""",
    "fastload.tf_string": """
decode(buffer, count, *, layout='c_api')
encode(strings, *, layout='c_api')
""",
    "fastload.torch": """
Loader(ds, batch_size, *, pin_memory=False, device=None, group=None, **batches_options)
Loader.__iter__()
Loader.__len__()
Loader.batch_sampler
Loader.epoch
Loader.load_state_dict(state)
Loader.sampler
Loader.set_epoch(epoch)
Loader.state_dict()
load(source, *, device=None, **load_options)
load_into(model, source, *, strict=True, rename=None, **load_options)
""",
    "fastload.transformers": """
Trainer(model=None, args=None, data_collator=None, train_dataset=None, *others, **options)
Trainer.compute_loss(model, inputs, return_outputs=False, num_items_in_batch=None)
Trainer.evaluation_loop(dataloader, description, prediction_loss_only=None, ignore_keys=None,
    metric_key_prefix='eval')
Trainer.get_eval_dataloader(eval_dataset=None)
Trainer.get_resumed_dataloader(dataloader, num_batches)
Trainer.get_test_dataloader(test_dataset)
Trainer.get_total_train_batch_size(args)
Trainer.get_train_dataloader()
Trainer.prediction_step(model, inputs, *args, **kwargs)
Trainer.set_initial_training_values(args, dataloader)
Trainer.training_step(model, inputs, *args, **kwargs)
causal_inputs(batch, rng=None)
""",
    "fastload.dask": """
to_array(ds, *, field=None, chunks='auto')
""",
}


def signature(function):
    found = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    return str(inspect.Signature(bare))


def is_ours(value):
    return getattr(value, "__module__", "").startswith("fastload")


def spelled(name, value):
    if inspect.ismodule(value):
        return [f"module {name}"]
    if not callable(value):
        return [name]
    if not inspect.isclass(value):
        return [name + signature(value)]
    # Only `open` makes a Dataset, so its constructor is free to change.
    constructed = is_ours(value.__init__) and value is not fl.Dataset
    lines = [name + (signature(value.__init__) if constructed else "")]
    if issubclass(value, BaseException):
        lines[0] += f" extends {value.__base__.__name__}"
    members = {k: v for base in value.__mro__[::-1] if is_ours(base) for k, v in vars(base).items()}
    for key, member in sorted(members.items()):
        if not key.startswith("_") or key in ("__len__", "__iter__", "__getitem__", "__enter__"):
            lines.append(f"{name}.{key}{signature(member) if inspect.isfunction(member) else ''}")
    return lines


def surface(module):
    public = [k for k, v in vars(module).items() if k[0] != "_" and _defined_in(module, v)]
    names = sorted(getattr(module, "__all__", public))
    return [line for name in names for line in spelled(name, getattr(module, name))]


def _defined_in(module, value):
    return getattr(value, "__module__", None) == module.__name__


@pytest.mark.parametrize("name", PINNED)
def test_names_and_signatures(name):
    if name in ("fastload.torch", "fastload.transformers", "fastload.dask"):
        pytest.importorskip(name.removeprefix("fastload."))
    pinned = PINNED[name].strip().replace("\n    ", " ").splitlines()
    assert surface(importlib.import_module(name)) == pinned


def test_package_shows_nothing_but_its_public_names():
    shown = {name for name in vars(fl) if not name.startswith("_")}
    assert shown - {"torch", "transformers", "dask"} == set(fl.__all__)
