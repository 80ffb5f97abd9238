import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from twofold import LoadShuffleSplit


@given(
    labels=st.lists(st.integers(0, 11), min_size=2, max_size=90),
    batch_size=st.integers(2, 12),
    classes_per_batch=st.none() | st.integers(1, 13),
    seed=st.integers(0, 99),
)
def test_every_sample_comes_once_and_never_alone(labels, batch_size, classes_per_batch, seed):
    sampler = LoadShuffleSplit(labels, batch_size, classes_per_batch, seed)
    promised, batches = len(sampler), list(sampler)
    assert sorted(index for batch in batches for index in batch) == list(range(len(labels)))
    assert min(map(len, batches)) >= 2
    assert len(batches) == promised


def test_cifar100_loads_of_512_split_into_four_fresh_groups_of_25_classes():
    labels = torch.arange(100).repeat(256)
    batches = list(LoadShuffleSplit(labels, 128, 25))
    classes = [frozenset(labels[batch].tolist()) for batch in batches]
    assert max(map(len, classes)) == 25
    assert len(set(classes)) == len(batches) == 200
    for start in range(0, 200, 4):
        load = classes[start : start + 4]
        assert sum(map(len, batches[start : start + 4])) == 512
        assert len(frozenset().union(*load)) == sum(map(len, load))
    assert 8 < torch.tensor([float(len(batch)) for batch in batches]).std() < 12


def test_groups_differ_by_one_class_at_most():
    labels = torch.arange(10).repeat(100)
    sizes = [len(labels[batch].unique()) for batch in LoadShuffleSplit(labels, 400, 4)]
    assert sorted(sizes) == [3, 3, 4]


def test_few_classes_are_plainly_shuffled_and_a_last_sample_joins_its_neighbour():
    assert [len(batch) for batch in LoadShuffleSplit(list(range(9)), 4, 25)] == [4, 5]


def test_a_data_loader_gets_a_new_order_each_epoch_and_set_epoch_repeats_one():
    sampler = LoadShuffleSplit([0, 1, 2, 3] * 8, 4, 2, seed=5)
    loader = DataLoader(range(32), batch_sampler=sampler)
    first, second = ([batch.tolist() for batch in loader] for _ in range(2))
    sampler.set_epoch(1)
    assert first != second == [batch.tolist() for batch in loader]
