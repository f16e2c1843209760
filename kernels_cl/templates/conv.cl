## Convolution and matrix product: a register tile of pixels by vectors of output channels.
<%
  groups, inputs = op.image[3:]
  height, width = op.geometry.window
  packed = op.packed
  width_of_sum = s.lanes * (2 if s.arithmetic == "twins" else 1)
  depth = max(s.depth, packed)
  n = s.lanes if s.lanes > 1 else ""
  vectors = range(s.vectors)
  blocks = [Axis(groups), Axis(op.outputs, op.block)]
  tiles = k.tiles(*blocks, *op.pixel_axes) if s.weights_outermost else k.tiles(*op.pixel_axes, *blocks)
%>
% for tile in tiles:
<%
  (group, block), place = (tile[:2], tile[2:]) if s.weights_outermost else (tile[-2:], tile[:-2])
  pixels = op.tile_pixels(place)
%>
  % for p in range(s.pixels):
  ${type(op.accumulator, width_of_sum)} ${", ".join(f"sum{p}_{v} = 0" for v in vectors)};
  % endfor
  % for ky in k.loop("ky", height):
  % for kx in k.loop("kx", width, op.column_unroll):
  % for c in k.unrolled("c", inputs // depth, op.channel_unroll):
<%
  def weights(v, term):
      count = s.lanes * packed
      lanes = min(count, 16)  # more come as several arguments
      at = (group.start, block.number, ky, kx, c * (depth // packed) + term)
      starts = range(v * count, (v + 1) * count, lanes)
      return ", ".join(k.read(1, *at, start + lane(lanes)).vector(lanes) for start in starts)

  w = [[weights(v, term) for v in vectors] for term in range(depth // packed)]
%>
    % if op.prefetches:
    ${k.prefetch(1, op.weights_to_prefetch(group.start, block.number, place, ky, kx, c))}
    % endif
    % for p, (image, y, x) in enumerate(pixels):
<%
  at = (image, op.tap(0, y, ky), op.tap(1, x, kx), group.start, c * depth + lane(depth))
  value = k.read_padded(at, op.image[:3], op.padding)
%>
      % for v in vectors:
        % if s.arithmetic == "twins":
    sum${p}_${v} += (${value.vector(2)}).s${"01" * s.lanes} * ${w[0][v]};
        % elif packed > 1:
    sum${p}_${v} = lc_dot_${s.arithmetic}${n}(sum${p}_${v}, ${value.vector(packed)}, ${w[0][v]});
        % elif s.arithmetic == "long":
    sum${p}_${v} += (long)${value} * CONVERT(long${n}, ${w[0][v]});
        % elif s.half_products and depth == 4:
    sum${p}_${v} += lc_half_products${n}(${value.vector(4)}, ${", ".join(row[v] for row in w)});
        % else:
          % for term in range(depth):
    sum${p}_${v} += ${value.lane(term)} * ${w[term][v]};
          % endfor
        % endif
      % endfor
    % endfor
  % endfor
  % endfor
  % endfor
  % for p, pixel in enumerate(pixels):
    % for first, lanes, text in op.totals([f"sum{p}_{v}" for v in vectors]):
  ${k.store(k.value(text, op.accumulator, lanes), *pixel, group.start, block.start + first + lane(lanes))}
    % endfor
  % endfor
% endfor
