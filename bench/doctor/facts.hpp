// What one rank can find out by itself.
#pragma once

#include <nlohmann/json.hpp>

namespace doctor {

using json = nlohmann::ordered_json;

json facts_of_process();
json facts_of_host();

}  // namespace doctor
