"""What must be true of every scene, checked from its coordinates alone."""

from itertools import combinations

SLACK = 0.01


def overlap(a, b):
    across = min(a[2], b[2]) - max(a[0], b[0])
    return across > SLACK and min(a[3], b[3]) - max(a[1], b[1]) > SLACK


def contains(outer, inner):
    return all(
        outer[i] <= inner[i] + SLACK and inner[i + 2] <= outer[i + 2] + SLACK for i in (0, 1)
    )


def corners(box):
    return box.x, box.y, box.x + box.width, box.y + box.height


def text_corners(box, text):
    left, baseline = box.x + text.x, box.y + text.y
    return left, baseline - 0.75 * text.size, left + text.width, baseline + 0.2 * text.size


def points_along(edge):
    for curve in edge.curves():
        for t in (0.1, 0.3, 0.5, 0.7, 0.9):
            weights = (1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t * t * (1 - t), t**3
            yield [
                sum(w * point[i] for w, point in zip(weights, curve, strict=True)) for i in (0, 1)
            ]


def assert_readable(scene):
    """No boxes or labels overlap, no label is clipped, and no edge runs through a box."""
    closed = [box for box in scene.boxes if box.kind != "frame"]
    for a, b in combinations(scene.boxes, 2):
        nested = a.kind == "frame" and contains(corners(a), corners(b))
        assert nested or not overlap(corners(a), corners(b)), (a.title, b.title)
    for box in scene.boxes:
        assert contains((0, 0, scene.width, scene.height), corners(box)), box.title
        for a, b in combinations(box.texts, 2):
            assert not overlap(text_corners(box, a), text_corners(box, b)), (a.text, b.text)
        for text in box.texts:
            area = text_corners(box, text)
            if text.y <= box.height:
                assert contains(corners(box), area), text.text
            else:
                assert contains((0, 0, scene.width, scene.height), area), text.text
                assert not any(overlap(area, corners(other)) for other in closed), text.text
    for edge in scene.edges:
        assert [y for _, y in edge.points] == sorted(y for _, y in edge.points)
        near = [
            b for b in closed if b.y < edge.points[-1][1] and b.y + b.height > edge.points[0][1]
        ]
        for x, y in points_along(edge):
            speck = x - 0.1, y - 0.1, x + 0.1, y + 0.1
            assert not any(overlap(speck, corners(box)) for box in near), (edge.source, x, y)


def connections(scene):
    """(source, target) keys, found by following the drawn lines and the stubs' jumps."""

    def box_at(x, y, kinds):
        found = (b for b in scene.boxes if b.kind in kinds and contains(corners(b), (x, y, x, y)))
        return next(found, None)

    def onward(edge):
        """The boxes that the line reaches, through the borders of frames."""
        x, y = edge.points[-1]
        if box := box_at(x, y, ("node", "group", "stub")):
            return [box]
        pieces = (e for e in scene.edges if abs(e.points[0][0] - x) + abs(e.points[0][1] - y) < 0.1)
        return [box for piece in pieces for box in onward(piece)]

    pairs = set()
    for edge in scene.edges:
        if source := box_at(*edge.points[0], ("node", "group")):
            for box in onward(edge):
                pairs.update((source.key, key) for key in box.jumps or [box.key])
    return pairs
